"""The graph and the impact of a change, from events alone."""
