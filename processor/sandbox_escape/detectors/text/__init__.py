"""Text patterns."""
