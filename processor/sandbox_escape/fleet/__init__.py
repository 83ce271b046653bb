"""The protocol between an instance and the fleet console, and the instance's outbox and rules cache."""
