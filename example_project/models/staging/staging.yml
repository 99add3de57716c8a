sources:
  - name: app
    description: The rental app's database.
    tables:
      - name: riders
        columns:
          - name: email
            description: The address that the rider signed up with.
      - name: trips
        identifier: trip_log
        config:
          loaded_at_field: started_at
          freshness:
            warn_after: {count: 1, period: day}
        columns:
          - name: id
            data_tests: [unique]

models:
  - name: stg_riders
    description: Riders, with the email address hashed.
    columns:
      - name: rider_id
        data_tests: [unique, not_null]
  - name: stg_trips
    description: Trips of a minute or more.
    columns:
      - name: rider_id
        data_tests:
          - relationships:
              arguments: {to: "ref('stg_riders')", field: rider_id}
