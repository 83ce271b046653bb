"""Wires the components together, and starts and stops them."""
