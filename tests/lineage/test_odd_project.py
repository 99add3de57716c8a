"""One build of a project that holds every kind of trouble, then its retry."""

import json
import subprocess

import pytest
from support.events import assert_valid, assertions, inputs, of_job, origins, schema, states, writers
from support.site import Site

SECRET = "s3cret'sauce"
BATCHES = (
    "{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='day', batch_size='day',"
    " begin='2026-01-01') }} select day, %s as total from {{ ref('orders') }}"
)
FILES = {
    "data/rates.csv": "code,rate\nEUR,1.1\n",
    "seeds/codes.csv": "\ufeffCode,Größe\r\nEUR,1\r\n",
    "models/orders.sql": "{{ config(event_time='day') }} select * from {{ source('raw', 'orders') }}",
    "models/by_day.sql": BATCHES % "amount",
    "models/by_day_broken.sql": BATCHES % "case when id = 2 then error('bad batch') else amount end",
    "models/converted.sql": "select amount * rate as euros from {{ ref('orders') }}, {{ source('raw', 'rates') }}",
    "models/exported.sql": (
        "{{ config(materialized='external', location='data/out.parquet') }} select id from {{ ref('orders') }}"
    ),
    "models/hard_coded.sql": "select * from raw.notes",
    "models/no_ref.sql": "select label, amount from raw.orders_v7 join raw.notes on true -- {{ ref('codes') }}",
    "models/unnamed.sql": "select max(amount) from {{ ref('orders') }}",
    "models/versioned_v2.sql": "{{ config(schema='mart', alias='Priced') }} select id from {{ ref('orders') }}",
    "models/in_python.py": "def model(dbt, session):\n dbt.config(materialized='table')\n return dbt.ref('orders')",
    "models/unparsed.sql": "select id from {{ ref('orders') }} where (id!) > 0",  # a factorial
    "models/salted.sql": "select $${{ var('salt') }}$$ || id as salted from {{ ref('orders') }}",
    "models/broken.sql": "select late from {{ source('raw', 'orders') }} where $${{ var('salt') }}$$ != ''",
    "models/after_broken.sql": "select * from {{ ref('broken') }}",
    "models/checked.sql": "select id, amount from {{ ref('orders') }}",
    "models/unit_tested.sql": "select id * 2 as twice from {{ ref('orders') }}",
    "tests/two_tables.sql": "select 1 from {{ ref('orders') }}, {{ ref('codes') }} where false",
    "models/all.yml": """
        sources:
          - name: raw
            tables:
              - {name: orders, identifier: orders_v7}
              - {name: rates, config: {meta: {external_location: data/rates.csv}}}
        seeds:
          - {name: codes, columns: [{name: code, data_tests: [unique]}]}
        models:
          - name: versioned
            versions: [{v: 2}]
          - name: orders
            columns: [{name: AMOUNT, description: In cents.}, {name: imaginary, description: Long gone.}]
          - {name: broken, columns: [{name: late, data_tests: [not_null]}]}
          - name: checked
            columns:
              - name: id
                data_tests:
                  - accepted_values: {arguments: {values: [1]}, config: {warn_if: ">0", error_if: ">5"}}
              - name: amount
                data_tests:
                  - not_null: {config: {store_failures: true}}
              - name: misspelt
                data_tests: [unique]
        unit_tests:
          - name: doubles
            model: unit_tested
            given: [{input: "ref('orders')", rows: [{id: 1}]}]
            expect: {rows: [{twice: 3}]}
        """,
}

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("odd")]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("odd")) as site:
        site.add_project(FILES)
        site.sql(
            "create schema raw; create table raw.notes as select 'a' as label;"
            "create table raw.orders_v7 (id integer, amount integer, day timestamp);"
            "insert into raw.orders_v7 values (1, 5, '2026-01-01'), (2, null, '2026-01-02'), (3, 7, '2026-01-03')"
        )
        for command in (
            "init -qb trunk",
            "remote add origin https://me:gittoken@example.com/team/shop.git",
            "commit -qm one --allow-empty",
        ):
            subprocess.run(
                ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *command.split()],
                cwd=site.root,
                check=True,
            )
        site.env["DBT_ENV_SECRET_SALT"] = SECRET
        days = ("--event-time-start", "2026-01-01", "--event-time-end", "2026-01-04")
        site.build = site.run("build", "--vars", json.dumps({"salt": SECRET}), *days)
        site.built = writers(site.build.received)
        yield site


def test_failures_keep_dbts_exit_code_and_cost_no_other_node(odd):
    assert odd.build.code == 1
    assert_valid(odd.build.events)
    assert states(odd.build.events, "dbt-run-shop") == ["START", "FAIL"]
    _, failed = of_job(odd.build.events, "shop.broken")
    assert failed["eventType"] == "FAIL"
    assert failed["outputs"] == []
    assert "late" in failed["run"]["facets"]["errorMessage"]["message"]
    assert of_job(odd.build.events, "after_broken") == of_job(odd.build.events, "broken.test") == []
    assert "2 failed or stopped, 3 skipped" in odd.build.stderr


def test_every_table_and_column_that_is_named_exists(odd):
    truth = odd.columns()
    for event in odd.build.received:
        for dataset in (d for d in event["inputs"] + event["outputs"] if d["namespace"] != "file"):
            assert schema(dataset) == truth[dataset["name"]]


def test_microbatch_is_one_run(odd):
    assert states(odd.build.events, ".by_day") == ["START", "COMPLETE"]
    assert origins(odd.built["by_day"]) == {"day": ["orders.day"], "total": ["orders.amount"]}
    assert states(odd.build.events, ".by_day_broken") == ["START", "FAIL"]


def test_files_are_datasets(odd):
    rates = {"namespace": "file", "name": str(odd.project / "data/rates.csv")}
    assert any(rates.items() <= dataset.items() for dataset in odd.built["converted"]["inputs"])
    assert origins(odd.built["converted"]) == {"euros": ["csv.rate", "orders.amount"]}
    view, file = odd.built["exported"]["outputs"]
    assert file["namespace"] == "file"
    assert file["name"] == str(odd.project / "data/out.parquet")
    assert file["facets"]["columnLineage"] == view["facets"]["columnLineage"]


def test_tables_named_without_ref_are_inputs(odd):
    assert inputs(odd.built["hard_coded"]) == ["shop.raw.notes"]
    assert origins(odd.built["hard_coded"]) == {"label": ["notes.label"]}
    assert origins(odd.built["no_ref"]) == {"label": ["notes.label"], "amount": ["orders_v7.amount"]}


def test_a_column_that_the_warehouse_named_is_matched_by_place(odd):
    assert origins(odd.built["unnamed"]) == {"max(amount)": ["orders.amount"]}


def test_names_follow_alias_schema_and_version(odd):
    assert odd.built["Priced"]["outputs"][0]["name"] == "shop.main_mart.Priced"
    assert odd.built["Priced"]["job"]["name"] == "shop.main_mart.shop.versioned.v2"
    assert odd.built["codes"]["job"]["name"] == "shop.main.shop.codes.seed"


def test_a_python_model_has_tables_and_a_schema(odd):
    assert inputs(odd.built["in_python"]) == ["shop.main.orders"]
    assert origins(odd.built["in_python"]) == {}
    assert "extractionError" not in odd.built["in_python"]["run"]["facets"]


def test_sql_that_cannot_be_parsed_costs_only_its_column_lineage(odd):
    event = odd.built["unparsed"]
    assert inputs(event) == ["shop.main.orders"]
    assert origins(event) == {}
    assert event["run"]["facets"]["extractionError"]["failedTasks"] == 1
    assert "No column lineage for model.shop.unparsed" in odd.build.stderr


def test_yaml_describes_columns_and_adds_none(odd):
    fields = odd.built["orders"]["outputs"][0]["facets"]["schema"]["fields"]
    assert [(f["name"], f.get("description")) for f in fields] == [("id", None), ("amount", "In cents."), ("day", None)]


def test_test_results_follow_dbts_status(odd):
    verdicts = {key: (a["success"], a["severity"]) for key, a in assertions(odd.build.events).items()}
    assert verdicts == {
        ("codes", "unique", "Code"): (True, "error"),
        ("checked", "accepted_values", "id"): (False, "warn"),
        ("checked", "not_null", "amount"): (False, "error"),
        ("codes", "two_tables", None): (True, "error"),
        ("orders", "two_tables", None): (True, "error"),
    }
    _, checked, _, stored = of_job(odd.build.events, "checked.test")
    assert (checked["eventType"], stored["eventType"]) == ("FAIL", "FAIL")
    assert assertions(odd.build.received) == assertions(odd.build.events)
    assert [d["name"] for d in stored["outputs"]] == ["shop.main_dbt_test__audit.not_null_checked_amount"]


def test_unit_tests_and_tests_on_no_one_table_are_jobs_of_their_own(odd):
    _, unit = of_job(odd.build.events, "unit_test.shop.unit_tested.doubles")
    assert unit["eventType"] == "FAIL"
    assert unit["inputs"] == []
    assert unit["outputs"] == []
    _, singular = of_job(odd.build.events, "test.shop.two_tables")
    assert inputs(singular) == ["shop.main.codes", "shop.main.orders"]
    assert singular["run"]["facets"]["test"]["tests"][0]["status"] == "pass"


def test_code_is_located_without_the_remotes_credentials(odd):
    location = odd.built["orders"]["job"]["facets"]["sourceCodeLocation"]
    assert location["url"] == f"https://example.com/team/shop/blob/{location['version']}/my%20project/models/orders.sql"
    assert location["branch"] == "trunk"


def test_no_secret_leaves(odd):
    assert "$$*****$$" in odd.built["salted"]["job"]["facets"]["sql"]["query"]
    everything = json.dumps([odd.build.events, odd.build.received, odd.build.stderr])
    assert "sauce" not in everything
    assert "gittoken" not in everything


def test_artifacts_tell_the_same_story(odd, site):
    run = site.copy(odd).call("send-events", env={"DBT_ENV_SECRET_SALT": SECRET})
    assert origins(writers(run.received)["by_day"]) == origins(odd.built["by_day"])
    assert [name for name, _ in schema(writers(run.received)["codes"]["outputs"][0])] == ["Code", "Größe"]
    assert {e["run"]["runId"] for e in run.received} == {e["run"]["runId"] for e in odd.build.received}
    assert "Could not work out" in run.stderr


def test_retry_completes_the_picture(odd, site):
    site.copy(odd).sql("alter table raw.orders_v7 add late integer default 1")
    results = site.project / "target/run_results.json"
    results.write_text(results.read_text().replace(str(odd.project), str(site.project)))
    run = site.run("retry", env={"DBT_ENV_SECRET_SALT": SECRET})
    assert set(writers(run.received)) - {"unit_tested", "not_null_checked_amount"} == {"broken", "after_broken"}
    assert set(odd.built) - {"not_null_checked_amount"} < set(writers(run.events))
    assert states(run.events, "shop.broken") == ["START", "COMPLETE"]
