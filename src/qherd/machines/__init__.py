"""What is known of machines from the inside. Nothing here does I/O or reads a clock."""
