"""Recognizes a refusal and selects its targets."""
