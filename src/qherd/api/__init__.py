"""The HTTP API, through which the command line and every other client goes."""
