"""Parses a tool call into its actions. The analysis is static: it never runs a command or opens a path."""
