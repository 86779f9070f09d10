"""What is known of each cluster, how a poll changes it, and queries over it. No I/O."""
