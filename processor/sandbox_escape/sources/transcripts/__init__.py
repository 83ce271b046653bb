"""Coding agents' transcripts."""
