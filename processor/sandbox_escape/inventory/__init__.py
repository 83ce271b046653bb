"""What agents touch: the items that a call's actions name, and their daily aggregates. It does no I/O."""
