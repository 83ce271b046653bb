"""Saved files: their formats, compression and directories."""
