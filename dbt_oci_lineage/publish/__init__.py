"""From a source of dbt's results, through the filter, to the sinks. `run`, `sync` and `send-events` start here."""
