"""The built-in patterns, as data, and their loader."""
