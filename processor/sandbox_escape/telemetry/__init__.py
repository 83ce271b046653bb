"""The sidecar's own telemetry: metrics and the log."""
