"""The server's wiring and life cycle. `python -m qherd.server` runs it."""
