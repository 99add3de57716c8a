"""The keys of dbt_oci.yml, and where their values come from."""
