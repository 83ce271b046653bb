"""Spans, log records and transcripts to tool call events."""
