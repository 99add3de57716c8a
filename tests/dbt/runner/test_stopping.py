"""Jobs that are interrupted, killed or left waiting by their warehouse."""

import contextlib
import os
import signal
import sys
import time

import psutil
import pytest
from support.events import inputs, origins, schema, states, writers
from support.site import wait_until

FOREVER = "select sum(hash(range)) as total from range(2000000000000)"
MODELS = {
    "models/quick.sql": "{{ config(materialized='table') }} select 1 as id",
    "models/slow.sql": "{{ config(materialized='table') }} " + FOREVER + ", {{ ref('quick') }}",
}
WAITS_FOR_A_FILE = """
import os, time
def model(dbt, session):
    dbt.config(materialized="table")
    while not os.path.exists("go"):
        time.sleep(0.02)
    os.remove("go")
    return dbt.ref("top")
"""
COUNTS_SIGNALS = f"""#!{sys.executable}
import signal, sys, time
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
print("ready", flush=True)
while not seen:
    time.sleep(0.02)
time.sleep(0.7)
print(len(seen), "SIGINT")
sys.exit(2)
"""


def start_slow(site, *args):
    site.add_project(MODELS)
    process = site.start("run", "--debug", *args)
    site.wait_for(process, "range(2000000000000)")
    return process


@pytest.mark.parametrize(
    ("send", "number", "code"),
    [(os.killpg, signal.SIGINT, 2), (os.kill, signal.SIGINT, 2), (os.kill, signal.SIGHUP, 129)],
    ids=["Ctrl-C", "SIGINT to us alone", "SIGHUP to us alone"],
)
def test_dbt_gets_exactly_one_sigint(site, send, number, code):
    site.add_project({"counter": COUNTS_SIGNALS})
    process = site.start("run", "--oci-dbt=./counter")
    site.wait_for(process, "ready")
    send(process.pid, number)
    run = site.finish(process)
    assert run.code == code
    assert run.stdout == "ready\n1 SIGINT\n"


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 2), (signal.SIGTERM, 143)], ids=["Ctrl-C", "systemd"])
@pytest.mark.every_dbt
@pytest.mark.slow
def test_a_stopped_job_reports_what_finished_and_aborts_the_rest(site, number, code):
    process = start_slow(site)
    wait_until(site.outbox)
    os.killpg(process.pid, number)
    run = site.finish(process)
    assert run.code == code
    assert set(writers(run.received)) == {"quick"}
    assert states(run.events, ".slow") == states(run.events, "dbt-run-shop") == ["START", "ABORT"]


@pytest.mark.slow
def test_after_kill_9_the_next_process_sends_what_had_finished(site):
    process = start_slow(site)
    wait_until(site.outbox)
    assert site.run("outbox", "flush").received == []  # its owner is alive, and may yet do better
    site.kill(process)
    assert schema(writers(site.run("outbox", "flush").received)["quick"]["outputs"][0]) == [("id", None)]
    assert site.outbox() == []


@pytest.mark.slow
def test_live_sends_each_node_at_once_and_only_once(site):
    process = start_slow(site, "--consume-structured-logs")
    wait_until(lambda: site.received)
    process.terminate()
    assert list(map(inputs, site.finish(process).received)) == [[]]


@pytest.mark.slow
def test_live_knows_types_from_an_earlier_run_until_the_code_changes(site):
    top = "select id + 1 as id from {{ ref('base') }}"
    site.add_project({"models/base.sql": "select 1 as id", "models/top.sql": top, "models/last.py": WAITS_FOR_A_FILE})

    def columns_of_top():
        process = site.start("run", "--oci-live")
        wait_until(lambda: "top" in writers(site.received[process.received_before :]))
        (site.project / "go").touch()
        event = writers(site.finish(process).received)["top"]
        assert origins(event) == {"id": ["base.id"]}
        return schema(event["outputs"][0])

    assert [columns_of_top(), columns_of_top()] == [[("id", None)], [("id", "INTEGER")]]
    site.write({"models/base.sql": "select 1.5 as id"})
    assert columns_of_top() == [("id", None)]


@pytest.mark.parametrize(
    ("query", "said"),
    [("select error('no grant')", "no grant"), (FOREVER, "did not list its columns in time")],
    ids=["raises", "never returns"],
)
@pytest.mark.every_dbt
def test_the_question_to_the_warehouse_cannot_fail_or_hang_dbt(site, query, said):
    # The observer asks DuckDB's own function first, then the adapter's macro. These hide both.
    macro = f'{{% macro duckdb__get_columns_in_relation(relation) %}}{{% do run_query("{query}") %}}{{% endmacro %}}'
    site.add_project({"macros/trouble.sql": macro, "models/one.sql": "select 1 as id"})
    names = "'shop', 'main', 'one', 'id', 1, answer::text"
    columns = "database_name, schema_name, table_name, column_name, column_index, data_type"
    site.sql(f"create macro duckdb_columns() as table from (select {names} from ({query}) q(answer)) t({columns})")
    run = site.run("run", "--oci-timeout", "3")
    assert run.code == 0
    assert site.sql("from one") == [(1,)]
    assert said in run.stderr
    assert run.stdout.splitlines()[-1].endswith("TOTAL=1")
    assert schema(writers(run.received)["one"]["outputs"][0]) == [("id", None)]


@pytest.mark.slow
def test_a_dbt_behind_a_script_is_stopped_and_so_is_the_script(site):
    site.write({"script": '#!/bin/bash\ndbt "$@"\nsleep 100\n'})
    process = start_slow(site, "--oci-dbt", "./script")
    process.terminate()
    run = site.finish(process)
    assert run.code == 143
    assert set(writers(run.received)) == {"quick"}
    assert states(run.events, ".slow") == ["START", "ABORT"]
    wait_until(lambda: not any(in_group(other, process.pid) for other in psutil.process_iter()), seconds=10)


@pytest.mark.slow
def test_a_step_that_a_script_starts_while_it_is_stopped_does_not_run_on(site):
    steps = "until [ -e go ]; do sleep 0.05; done; for _ in {1..1000}; do sleep 100 & sleep 0.002; done"
    site.write({"script": f'#!/bin/bash\n({steps}) &\ndbt "$@"\nwait\n'})
    process = start_slow(site, "--oci-dbt", "./script")
    site.write({"go": ""})
    process.terminate()
    assert site.finish(process).code == 143
    wait_until(lambda: not any(in_group(other, process.pid) for other in psutil.process_iter()), seconds=10)


def in_group(process, group):
    with contextlib.suppress(psutil.Error, ProcessLookupError):
        return os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE


def test_an_ignored_sigint_stays_ignored_and_sigterm_still_stops_dbt(site):
    script = "import signal, time; print(signal.getsignal(2).name, flush=True); time.sleep(100)"
    site.add_project({"sleeper": f"#!{sys.executable}\n{script}"})
    process = site.start("run", "--oci-dbt=./sleeper", sigint=signal.SIG_IGN)
    site.wait_for(process, "SIG_IGN")
    os.killpg(process.pid, signal.SIGINT)
    process.terminate()
    assert site.finish(process).code == 143


def test_a_first_sigterm_after_dbt_ends_leaves_time_to_send(site):
    site.add_project({"quick": "#!/bin/sh\necho $$"})
    process = site.start("run", "--oci-dbt=./quick")

    def script(*_):
        wait_until(lambda: not psutil.pid_exists(int(process.output.with_suffix(".out").read_text())))
        process.terminate()
        time.sleep(1.5)

    site.catalog.script = script
    run = site.finish(process)
    assert run.code == 143
    assert "accepted 1 event" in run.stderr
