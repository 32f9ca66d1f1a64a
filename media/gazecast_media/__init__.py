"""Reading video as a player shows it, and shrinking it."""
