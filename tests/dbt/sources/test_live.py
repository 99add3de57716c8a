"""A wrapped run, under each of dbt's ways to choose where and what to build."""

import json
import shutil
from pathlib import Path

import pytest
from support.events import assertions, inputs, of_job, origins, schema, states, writers
from support.site import LOOPBACK

pytestmark = pytest.mark.slow

MODELS = {
    "models/base.sql": "{{ config(materialized='table') }} select 1 as id, 'a' as label",
    "models/top.sql": "select * from {{ ref('base') }}",
}


@pytest.fixture
def shop(site):
    site.add_project(MODELS)
    return site


@pytest.mark.every_dbt
def test_defer_and_clone_name_what_was_read(shop):
    assert shop.run("run", program="dbt").code == 0
    shutil.copytree(shop.project / "target", shop.project / "prod")
    run = shop.run("run", "-s", "top", "--target=ci", "--defer", "--state", "prod", "--empty")
    top = writers(run.received)["top"]
    assert top["outputs"][0]["name"] == "shop.ci.top"
    assert inputs(top) == ["shop.main.base"]
    assert schema(top["inputs"][0]) == [("id", "INTEGER"), ("label", "VARCHAR")]
    assert origins(top) == {"id": ["base.id"], "label": ["base.label"]}

    (shop.project / "prod").rename(shop.project / "moved")
    assert inputs(writers(shop.call("send-events").events)["top"]) == ["shop.main.base"]

    run = shop.run("clone", "-t", "ci", "--state", "moved")
    assert set(writers(run.received)) == {"base"}  # top was there already
    assert inputs(writers(run.received)["base"]) == ["shop.main.base"]
    assert origins(writers(run.received)["base"]) == {"id": ["base.id"], "label": ["base.label"]}


def test_the_project_and_target_are_found_as_dbt_finds_them(shop):
    profile = """
        shop:
          target: dev
          outputs:
            dev: {type: duckdb, password: "{{ env_var('NOT_SET') }}"}
            prod:
              type: duckdb
              path: "{{ (env_var('DBT_ENV_SECRET_DIR') ~ '/' ~ var('db') ~ '.duckdb') | as_text }}"
              threads: "{{ '2' | as_number }}"
        """
    shop.write({"config/profiles.yml": profile, "dbt_oci.yml": "targets: {prod: {application_name: Nightly}}"})
    (shop.project / "profiles.yml").unlink()
    env = {
        "DBT_ENGINE_PROJECT_DIR": shop.project,
        "DBT_ENGINE_PROFILES_DIR": shop.project / "config",
        "DBT_ENGINE_TARGET_PATH": "out",
        "DBT_TARGET": "dev",
        "DBT_ENGINE_TARGET": "prod",
        "DBT_ENV_SECRET_DIR": shop.root,
    }
    run = shop.run("--log-format", "json", "run", "--vars={db: live}", env=env, cwd=shop.root)
    assert all(json.loads(line) for line in run.stdout.splitlines())
    base = writers(run.received)["base"]
    assert base["outputs"][0]["namespace"] == "duckdb://*****/live.duckdb"
    assert base["run"]["facets"]["debug"]["config"]["openLineageConfig"] == {"application.name": "Nightly"}
    assert (shop.project / "out/openlineage.jsonl").exists()


@pytest.mark.every_dbt
def test_a_parse_error_is_a_failed_invocation_and_old_results_are_not_sent(shop):
    assert shop.run("run", "--oci-dry-run").received == []
    shop.write({"models/bad.sql": "select * from {{ ref('nowhere') }}"})
    run = shop.run("run", "--profiles-dir", shop.project, cwd=shop.project / "models")
    assert run.code == 2
    assert run.received == []
    assert states(run.events, "dbt-run-shop") == ["START", "COMPLETE", "START", "FAIL"]
    assert "nowhere" in run.events[-1]["run"]["facets"]["errorMessage"]["message"]
    assert set(writers(run.events)) == {"base", "top"}
    shop.write({"profiles.yml": "shop: {outputs: {odd: {type: postgres, password: [hunter2hunter2]}}}"})
    run = shop.run("run", "--target", "odd")
    assert run.code == 2
    assert set(writers(run.events)) == {"base", "top"}
    assert "hunter2" not in json.dumps(run.events)


@pytest.mark.every_dbt
def test_fail_fast_reports_every_model_that_was_built(site):
    site.add_project({"models/a.sql": "select nothing"} | {f"models/b{n}.sql": "select 1 as id" for n in range(4)})
    run = site.run("run", "--fail-fast")
    assert run.code == 1
    assert {f"shop.main.{name}" for name in writers(run.received)} == set(site.columns())


@pytest.mark.every_dbt
def test_no_write_json_is_respected_and_loses_no_lineage(shop):
    shop.write({"openlineage.yml": "transport: {type: dbt_oci_lineage.OciTransport, columns: inferred}"})
    run = shop.run("run", "--no-write-json", "--oci-omit-facets", "sql,debug")
    assert not list((shop.project / "target").glob("[mr]*.json"))
    top = writers(run.received)["top"]
    assert schema(top["outputs"][0]) == [("id", None), ("label", None)]
    assert "select" not in json.dumps(run.received)
    assert "debug" not in top["run"]["facets"]
    assert "`send-events` cannot send it again" in run.stderr


def test_two_runs_in_one_project_report_only_their_own_nodes(site):
    profile = "shop: {target: a, outputs: {a: {type: duckdb, path: a.duckdb}, b: {type: duckdb, path: b.duckdb}}}"
    site.add_project({"profiles.yml": profile, "models/a.sql": "select 1 as a", "models/b.sql": "select 1 as b"})
    for process in [site.start("run", "-t", name, "-s", name, "--no-partial-parse") for name in "ab"]:
        process.wait(120)
    assert sorted(d["name"] for event in site.received for d in event["outputs"]) == ["a.main.a", "b.main.b"]


def test_a_dbt_that_cannot_load_the_observer_is_read_from_its_artifacts(shop):
    isolated = shop.root / "isolated-dbt"
    isolated.write_text(f'#!/bin/sh\nPYTHONPATH="{LOOPBACK}" exec dbt "$@"\n')
    isolated.chmod(0o755)
    run = shop.run("run", "--oci-dbt", isolated)
    assert "did not load dbt-oci's plugin" in run.stderr
    assert origins(writers(run.received)["top"]) == {"id": ["base.id"], "label": ["base.label"]}

    run = shop.run("run", "--no-write-json", "--oci-dbt", isolated, "--oci-strict")
    assert run.code == 3
    assert writers(run.received) == {}
    assert "wrote no run results" in run.stderr


def test_bad_settings_stop_sending_but_not_dbt(shop):
    run = shop.run("run", "--oci-catalog-id", "12345", "--oci-timout=5")
    assert run.code == 0
    assert run.received == []
    assert len(shop.columns()) == 2
    assert "--oci-catalog-id must be the catalog's OCID" in run.stderr
    assert "Did you mean timeout?" in run.stderr
    assert "then run `dbt-oci send-events`" in run.stderr
    assert set(writers(shop.call("send-events").received)) == {"base", "top"}


def test_a_run_joins_its_schedulers_run(shop):
    parent, root = "01936f5e-1111-7000-8000-000000000001", "01936f5e-1111-7000-8000-000000000002"
    env = {
        "OPENLINEAGE_NAMESPACE": "analytics",
        "OPENLINEAGE_PARENT_ID": f"airflow/nightly.dbt/{parent}",
        "OPENLINEAGE_ROOT_PARENT_ID": f"airflow/nightly/{root}",
        "OPENLINEAGE_DBT_USE_EXTENDED_JOB_NAME": "true",
    }
    run = shop.run("run", "-s", "base+", env=env)
    (whole,) = of_job(run.received, "dbt-run-shop-shop-base_")
    assert whole["job"]["namespace"] == "airflow"
    assert whole["run"]["facets"]["parent"]["run"]["runId"] == parent
    top = writers(run.received)["top"]
    assert top["job"]["namespace"] == "analytics"
    assert top["run"]["facets"]["parent"]["root"]["run"]["runId"] == root


def test_a_function_is_a_job_with_no_datasets(site):
    macro = (
        "{% macro duckdb__scalar_function_sql(target_relation) %}"
        "create macro {{ target_relation }}(n) as n * 2{% endmacro %}"
    )
    declaration = "functions: [{name: twice, arguments: [{name: n, data_type: int}], returns: {data_type: int}}]"
    files = {"macros/f.sql": macro, "functions/twice.sql": "n * 2", "functions/f.yml": declaration}
    site.add_project(files | {"models/uses.sql": "select {{ function('twice') }}(1) as two"})
    run = site.run("build")
    (function,) = of_job(run.received, "twice.function")
    assert function["inputs"] == function["outputs"] == writers(run.received)["uses"]["inputs"] == []
    assert len(run.stderr.splitlines()) == 2


@pytest.mark.every_dbt
def test_build_retry_and_freshness(site):
    source = "{name: log, loaded_at_field: seen, freshness: {error_after: {count: 1, period: day}}}"
    site.add_project(
        {
            "seeds/codes.csv": "code\n1\n",
            "models/all.yml": f"sources: [{{name: main, tables: [{source}]}}]",
            "models/recent.sql": "select * from {{ source('main', 'log') }}, {{ ref('codes') }}",
        }
    )
    assert set(writers(site.run("build").received)) == {"codes"}
    site.sql("create table log as select timestamp '2020-01-01' as seen")
    recent = writers(site.run("retry").received)["recent"]
    assert schema(recent["outputs"][0]) == [("seen", "TIMESTAMP"), ("code", "INTEGER")]
    assert origins(recent) == {"seen": ["log.seen"], "code": ["codes.code"]}
    assert site.run("run").code == 0  # from a partial parse
    assert writers(site.call("send-events").received) == {}
    run = site.run("source", "freshness")
    assert run.code == 1
    assert states(run.events, "log.freshness") == ["START", "FAIL"]
    assert assertions(run.events)["log", "freshness", None]["success"] is False


@pytest.mark.every_dbt
def test_microbatch_is_one_run_with_its_sql(site):
    config = "materialized='incremental', incremental_strategy='microbatch', event_time='day', batch_size='day'"
    site.add_project(
        {
            "models/log.sql": "{{ config(event_time='day') }} select timestamp '2026-01-01' as day",
            "models/daily.sql": f"{{{{ config({config}, begin='2026-01-01') }}}} select day from {{{{ ref('log') }}}}",
        }
    )
    # With one thread, dbt 1.9 and 1.10 deadlock on their own batches.
    run = site.run("run", "--threads", "2", "--event-time-start", "2026-01-01", "--event-time-end", "2026-01-04")
    if "No such option" in run.stderr or "microbatch' is not valid" in run.stdout:
        pytest.skip("This dbt, or its adapter, has no microbatch")
    assert states(run.events, ".daily") == ["START", "COMPLETE"]
    assert origins(writers(run.received)["daily"]) == {"day": ["log.day"]}


@pytest.mark.every_dbt
def test_a_script_that_calls_dbt_several_times_keeps_its_exit_code_and_has_each_call_reported(site):
    twice = "import sys; from dbt.cli.main import dbtRunner as R; [R().invoke([c]) for c in ('compile', 'seed', 'run')]"
    python = Path(shutil.which("dbt")).resolve().with_name("python")
    script = f'#!/bin/sh\ndbt run -s base\n"{python}" -c "{twice}"\nexit 255'
    path = "{{ local_md5('a')[:3] }}{{ dbt_version[:1] }}.duckdb"
    seen = "select '{{ env_var('PYTHONPATH') }} {{ env_var('_DBT_OCI_OBSERVER', 'unset') }}' as seen"
    site.add_project(
        {
            "profiles.yml": json.dumps({"shop": {"target": "a", "outputs": {"a": {"type": "duckdb", "path": path}}}}),
            "models/base.sql": seen,
            "models/base.yml": "models: [{name: base, config: {meta: {most: .inf, least: .nan}}}]",
            "seeds/codes.csv": "code\n1\n",
            "script": script,
        }
    )
    run = site.run("run", "--oci-dbt", "./script")
    written = [(d["namespace"], d["name"]) for event in run.received for d in event["outputs"]]
    assert sorted(written) == [("duckdb://0cc1.duckdb", f"0cc1.main.{name}") for name in ("base", "base", "codes")]
    assert run.code == 255
    assert len(of_job(run.received, "dbt-run-shop")) == 3
    assert site.sql("from base") == [(f"{LOOPBACK} unset",)]


BREAKS_THE_JOURNAL = """
import sys
def model(dbt, session):
    dbt.config(materialized="table")
    sys.modules["dbt_oci_observer.options"].OPTIONS["journal"] = "/dev/full"
    return dbt.ref("base")
"""


def test_results_that_the_journal_lost_come_from_run_results_or_are_counted(shop):
    shop.write({"models/mid.py": BREAKS_THE_JOURNAL, "models/top.sql": "select 1 as id from {{ ref('mid') }}"})
    run = shop.run("run", "--oci-strict")
    assert set(writers(run.received)) == {"base", "mid", "top"}
    assert {e["eventType"] for e in run.events} == {"START", "COMPLETE"}
    assert "2 results came from run_results.json, because dbt-oci's plugin recorded only a part" in run.stderr
    assert run.code == 3
    assert "The warehouse's columns are not known" in run.stderr
    run = shop.run("run", "--no-write-json")
    assert set(writers(run.received)) == {"base"}
    assert "ABORT" not in json.dumps(run.events)
    assert "The results of 2 nodes are not known" in run.stderr


def test_a_dbt_that_is_killed_after_its_last_step_is_not_a_success(shop):
    dies = "import atexit, os\ndef model(dbt, session):\n atexit.register(os.kill, os.getpid(), 9)\n"
    dies += " return dbt.ref('base')"
    shop.write({"models/dies.py": dies})
    run = shop.run("run")
    assert run.code == 137
    assert states(run.events, "dbt-run-shop") == ["START", "ABORT"]
    assert set(writers(run.received)) == {"base", "top", "dies"}
