select
    id as rider_id,
    {{ dbt.hash('lower(email)') }} as email_hash,
    plan_code,
    updated_at
from {{ source('app', 'riders') }}
