"""The instances that report to this console."""
