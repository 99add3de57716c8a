"""Writing what dbt knows onto the tables that the catalog has harvested."""
