"""What each command does. `cli/` has their arguments and what they print."""
