"""The loops that join clusters, the cache and the store."""
