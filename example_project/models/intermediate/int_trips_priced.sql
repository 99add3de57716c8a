select
    trips.*,
    case
        when trips.minutes > plans.free_minutes then (trips.minutes - plans.free_minutes) * plans.cents_per_minute
        else 0
    end as fare_cents
from {{ ref('stg_trips') }} trips
join {{ ref('stg_riders') }} riders on riders.rider_id = trips.rider_id
join {{ ref('plans') }} plans on plans.plan_code = riders.plan_code
