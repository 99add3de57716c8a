"""Where lineage comes from: a running dbt, its artifacts, dbt Cloud, or a compile."""
