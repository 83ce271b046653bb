"""Buffers for findings that a store, a console or a backend has not accepted yet, and the backoff between retries."""
