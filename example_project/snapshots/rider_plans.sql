{% snapshot rider_plans %}
{{ config(target_schema=target.schema, unique_key='rider_id', strategy='timestamp', updated_at='updated_at') }}

select rider_id, plan_code, updated_at from {{ ref('stg_riders') }}
{% endsnapshot %}
