"""Calls that bypass an earlier refusal."""
