"""Runs commands here or over SSH. All shell text is built in this package."""
