"""Removes credentials from the text that a finding displays."""
