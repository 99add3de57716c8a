bike_share:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: bike_share.duckdb
      threads: 4
    # An Oracle Autonomous Database. Needs dbt-oracle, and TNS_ADMIN set to the unpacked wallet.
    oracle:
      type: oracle
      tns_name: "{{ env_var('ORACLE_TNS_NAME', 'bikes_high') }}"
      user: "{{ env_var('ORACLE_USER', 'analytics') }}"
      password: "{{ env_var('DBT_ENV_SECRET_ORACLE_PASSWORD') }}"
      database: "{{ env_var('ORACLE_DATABASE', 'bikes') }}"
      schema: "{{ env_var('ORACLE_USER', 'analytics') }}"
      threads: 4
