"""OTLP wire and file formats. This package does not depend on tool calls or findings."""
