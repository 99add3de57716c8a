"""Where events go: `openlineage.jsonl`, the catalog, and other OpenLineage transports."""
