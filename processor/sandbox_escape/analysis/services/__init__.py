"""Turns tool calls, commands, HTTP requests and SQL statements into operations on services."""
