"""Keeping each cluster's snapshot and nodes current, and its connection in order."""
