models:
  - name: fct_trips
    description: One row for each trip, priced by the rider's plan.
    config:
      tags: [finance]
    columns:
      - name: trip_id
        data_tests: [unique, not_null]
      - name: fare_cents
        description: What the rider paid for the minutes beyond the plan's free ones.
  - name: station_revenue
    description: Trips and fares by the station where they began.
    columns:
      - name: revenue
        description: Fares, in whole currency units.
        data_tests: [not_null]
  - name: dim_riders
    description: Each rider's current plan, and what they have spent.
    columns:
      - name: plan_code
        data_tests:
          - accepted_values:
              arguments: {values: [casual, monthly, annual]}

exposures:
  - name: revenue_board
    type: dashboard
    url: https://analytics.example.com/revenue
    owner: {name: Operations}
    depends_on:
      - ref('station_revenue')
      - ref('dim_riders')
