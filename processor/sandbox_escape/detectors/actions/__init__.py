"""Rules over actions."""
