"""Decisions as functions of values, the time among them. No I/O."""
