{{ config(materialized='incremental', unique_key='trip_id') }}

select * from {{ ref('int_trips_priced') }}
{% if is_incremental() %}
where started_at >= (select max(started_at) from {{ this }})
{% endif %}
