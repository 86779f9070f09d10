"""A seeded soak of a real server, which is then judged by Slurm's own records."""
