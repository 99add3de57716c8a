"""The gate: each difference between a change and production, and whether the next build of production survives it."""
