import json

import pytest
from support.events import event
from support.nodes import START, node

from dbt_oci_lineage.answers.graph.reading import graph_of
from dbt_oci_lineage.events.files import read_stored
from dbt_oci_lineage.publish.sinks.jsonl import JsonlSink
from dbt_oci_lineage.publish.sinks.sink import RunInfo
from dbt_oci_lineage.state.events_file import EventsFile


@pytest.fixture
def write(tmp_path):
    """Adds one run of a model, and gives each run that the file then holds."""

    def written(name, second, kind="COMPLETE", target="dev", schema="main", nodes="ab", **own):
        job = {
            "namespace": "dbt",
            "name": f"{schema}.{name}",
            "facets": {"dbt_node": {"unique_id": f"model.shop.{name}"}},
        }
        run = {"runId": f"{name}{second}", "facets": {"dbt_oci": {"target": target} | own}}
        sink = JsonlSink(EventsFile())
        sink.send(
            [
                event(name, second, each, job=job, run=run, outputs=[{"namespace": "db", "name": name}])
                for each in ("START", kind)
            ]
        )
        sink.end_run(RunInfo(START, "run", target, "shop", tmp_path, [node(name).unique_id for name in nodes]))
        lines = sink.close(None).path.read_text().splitlines()
        return [json.loads(line)["run"]["runId"] for line in lines[::2]]

    return written


def test_each_job_keeps_its_latest_run_and_its_latest_success(write):
    write("a", 1), write("b", 2), write("a", 3, "FAIL")
    assert write("a", 4, "FAIL") == ["a1", "b2", "a4"]
    assert write("a", 5, schema="moved") == ["b2", "a5"]


def test_a_deleted_node_and_another_target_are_dropped(write):
    write("a", 1)
    assert write("b", 2, nodes="b") == ["b2"]
    assert write("a", 3, target="ci") == ["a3"]


def test_a_run_that_could_not_parse_the_project_drops_nothing(write):
    write("a", 1)
    assert write("b", 2, target="ci", nodes="") == ["a1", "b2"]


def test_a_line_that_cannot_be_parsed_is_counted(write, tmp_path, caplog):
    write("a", 1)
    with (tmp_path / "openlineage.jsonl").open("a") as file:
        file.write('\n{"cut short\n')
    assert write("b", 2) == ["a1", "b2"]
    assert "Skipped 1 line of" in caplog.text


def test_a_file_that_an_editor_saved_still_opens(write, tmp_path):
    write("a", 1)
    path = tmp_path / "openlineage.jsonl"
    path.write_text(path.read_text() + "not JSON\n", "utf-16", newline="\r\n")
    assert write("b", 2) == ["a1", "b2"]


def test_a_run_with_the_clock_ahead_does_not_keep_later_runs_out(write):
    write("a", 10**9)
    assert write("a", 1) == ["a1"]


def test_a_description_does_not_hide_a_failed_run(write, tmp_path):
    write("a", 1, "FAIL")
    assert write("a", 2, didRun=False) == ["a1", "a2"]
    graph = graph_of(read_stored([tmp_path / "openlineage.jsonl"], pytest.fail), pytest.fail)
    assert [table.status for table in graph.tables.values()] == ["failed"]
