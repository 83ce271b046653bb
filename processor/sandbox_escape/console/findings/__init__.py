"""Findings, and the groups and runs that aggregate them."""
