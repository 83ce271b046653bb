"""Deserialisation and decoding: extracts the strings from a value."""
