"""The work that the command line and the Python API share: running dbt, `sync` and `send-events`."""
