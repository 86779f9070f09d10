"""What outlives the server: the last state, events, history and work."""
