{% macro load_sample_data() %}
  {% if target.type == 'duckdb' %}
    create schema if not exists app;

    create table if not exists app.riders as
    select
        cast(n as integer) as id,
        'rider' || n || '@example.com' as email,
        ['casual', 'monthly', 'annual'][1 + n % 3] as plan_code,
        timestamp '2026-01-01' + to_days(cast(n as integer)) as updated_at
    from range(1, 41) as numbers(n);

    create table if not exists app.trip_log as
    select
        cast(n as integer) as id,
        cast(1 + n * 7 % 40 as integer) as rider_id,
        cast(1 + n % 5 as integer) as station_id,
        timestamp '2026-03-01 06:00' + to_minutes(n * 47) as started_at,
        cast(20 + n * 131 % 3000 as integer) as seconds
    from range(1, 601) as numbers(n);
  {% endif %}
{% endmacro %}
