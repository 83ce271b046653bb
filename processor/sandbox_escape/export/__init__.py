"""Queues requests and exports them to the backend."""
