"""The embedded engine, which runs jobs on this machine."""
