"""The OpenLineage event: its facts, its stored form, its secrets, and the filter."""
