"""The facets of runs, jobs and datasets."""
