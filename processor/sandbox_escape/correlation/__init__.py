"""What is remembered across requests. All of it is bounded, and counts what it forgets early."""
