"""The patterns, allow entries and boundaries that users edit in the console."""
