"""Scripts and secrets that pass from one call to another."""
