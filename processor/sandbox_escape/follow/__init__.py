"""Reads agents' transcripts as they grow."""
