"""Spans and log records."""
