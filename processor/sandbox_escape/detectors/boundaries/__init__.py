"""What a team permits its agents, and what a call uses."""
