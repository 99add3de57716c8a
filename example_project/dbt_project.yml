name: bike_share
version: "1.0.0"
profile: bike_share

# Stands in for the loader that would fill the source tables in a real warehouse.
on-run-start: "{{ load_sample_data() }}"

models:
  bike_share:
    staging:
      +materialized: view
    intermediate:
      +materialized: ephemeral
    marts:
      +materialized: table
      +meta:
        owner: analytics

flags:
  send_anonymous_usage_stats: false
