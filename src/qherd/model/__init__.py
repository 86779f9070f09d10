"""Frozen records, units and errors that every other layer shares."""
