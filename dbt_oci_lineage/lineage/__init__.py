"""From node results to OpenLineage events, with no network."""
