select trip_id from {{ ref('fct_trips') }} where fare_cents < 0
