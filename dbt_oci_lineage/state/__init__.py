"""What is remembered between runs, on this machine or in shared state."""
