"""The inventory: storing daily usage within quotas, and searching it."""
