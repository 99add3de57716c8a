with trips as (
    select * from {{ source('app', 'trips') }}
)

select
    id as trip_id,
    rider_id,
    station_id,
    started_at,
    cast(ceil(seconds / 60.0) as integer) as minutes
from trips
-- A shorter trip is a bike put straight back.
where seconds >= 60
