"""What one SQL statement reads, and where each of its columns comes from."""
