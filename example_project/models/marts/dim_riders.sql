with spending as (
    select rider_id, max(started_at) as last_trip_at, sum(fare_cents) as spent_cents
    from {{ ref('fct_trips') }}
    group by rider_id
)

select
    riders.rider_id,
    riders.plan_code,
    riders.dbt_valid_from as on_plan_since,
    spending.last_trip_at,
    coalesce(spending.spent_cents, 0) as spent_cents
from {{ ref('rider_plans') }} riders
left join spending on spending.rider_id = riders.rider_id
where riders.dbt_valid_to is null
