"""The `qherd` command."""
