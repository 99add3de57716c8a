"""The only code that knows dbt: its arguments, process, profiles, artifacts and Cloud API."""
