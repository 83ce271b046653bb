"""Transcript formats as tables. A new format is a row; `record_schemas.py` defines its fields."""
