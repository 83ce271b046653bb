"""The console's data, in SQLite or PostgreSQL."""
