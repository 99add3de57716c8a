"""The one filter for all that leaves: `exclude`, `omit_facets` and the masking of secrets."""
