"""Writes findings into OTLP requests."""
