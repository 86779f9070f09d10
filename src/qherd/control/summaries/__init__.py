"""Summaries for the page. They read the cache or the store, and never ask a scheduler."""
