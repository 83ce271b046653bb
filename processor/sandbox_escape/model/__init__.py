"""Immutable values that the other packages exchange."""
