"""Taking work from its request to its end."""
