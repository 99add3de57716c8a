select
    stations.station_name,
    stations.district,
    count(trips.trip_id) as trips,
    cast(sum(trips.fare_cents) / 100 as decimal(12, 2)) as revenue,
    rank() over (partition by stations.district order by sum(trips.fare_cents) desc) as district_rank
from {{ ref('fct_trips') }} trips
join {{ ref('stations') }} stations on stations.station_id = trips.station_id
group by stations.station_name, stations.district
