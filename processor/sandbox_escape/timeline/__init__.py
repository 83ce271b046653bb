"""The calls around each finding, for the console."""
