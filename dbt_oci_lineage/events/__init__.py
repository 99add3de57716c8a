"""The OpenLineage event, its facts, files of events, and secrets."""
