"""What to tell whom, when, and in which words."""
