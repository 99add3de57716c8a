"""Omitting a facet changes what is in an event, and nothing that is decided about it."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.events import assert_valid, content, writers
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage.answers.graph.reading import graph_of
from dbt_oci_lineage.events.files import read_stored
from dbt_oci_lineage.publish.sinks.jsonl import JsonlSink

OMITTED = ["dbt_oci", "dbt_node", "dbt_run", "jobType", "tags", "parent", "test"]
BASE = node("base", tags=("copies",), file="base.sql")
TOP = node("top", BASE, meta={"class": "public"}, file="top.sql")
TEST = node("unique_top_id", TOP, kind="test", tested_node=TOP.unique_id)
HOOKS = tuple(f"create table db.main.{name} as select id from db.main.base" for name in "ab")
NODES = [BASE, TOP, TEST]
RESULTS = [result(BASE, statements=HOOKS), result(TOP), result(TEST, "pass")]


@pytest.fixture
def omitting(site):
    site.env |= {"DBT_OCI_OMIT_FACETS": ",".join(OMITTED), "DBT_OCI_SEND": "changes"}
    return site


def test_every_run_of_a_hook_is_sent_and_no_omitted_facet(omitting):
    run(omitting, NODES, RESULTS)
    assert set(writers(omitting.received)) == {"base", "top", "a", "b"}
    assert [name for name in (*OMITTED, "dbt_oci_facts") if f'"{name}"' in json.dumps(omitting.received)] == []
    assert run(omitting, NODES, RESULTS).sent_jobs == []


def test_a_deleted_model_is_still_retired(omitting):
    run(omitting, NODES, RESULTS)
    report, sent = run(omitting, [BASE], sync="retire")
    assert report.stale_jobs == ("db.main.shop.top", "db.main.shop.top.test")
    assert sent == ["dbt-sync-shop", "top", "top.test"]


def test_a_tag_still_excludes_in_a_run_and_from_the_file(omitting):
    run(omitting, NODES, RESULTS, settings=omitting.settings(exclude="tag:copies"))
    assert omitting.call("publish", omitting.events_file, "--oci-exclude=tag:copies").code == 0
    assert set(writers(omitting.received)) == {"top"}
    assert "main.base" not in json.dumps(omitting.received)


def test_the_facts_that_are_read_back_are_those_that_were_made(omitting, monkeypatch):
    made, send = [], JsonlSink.send
    monkeypatch.setattr(JsonlSink, "send", lambda sink, events: (made.extend(events), send(sink, events)))
    skipped = node("skipped", TOP)
    run(omitting, [*NODES, skipped], [*RESULTS, replace(result(skipped, "skipped"), outcome=None)])
    assert len(made) == 12
    assert_valid(list(map(json.loads, omitting.events_file.read_text().splitlines())))
    read = [event.facts for event in read_stored([omitting.events_file], pytest.fail)]
    assert read == [replace(event.facts, warehouse=None, declared_tests=()) for event in made]


def test_a_file_that_release_0_1_wrote_without_some_facets_still_gives_the_graph():
    graph = graph_of(read_stored([Path(__file__).with_name("omitted_facets.jsonl")], pytest.fail), pytest.fail)
    assert {table.node: table.status for table in graph.tables.values()} == {
        BASE.unique_id: "built",
        TOP.unique_id: "failed",
    }


def test_another_producers_facets_are_omitted_too(site):
    given = content(job={"namespace": "spark", "name": "load", "facets": {"sql": {"query": "select 1"}}})
    flags = "--oci-omit-facets=SQL,debug", "--oci-application-name=mine"
    (sent,) = site.call("publish", "-", *flags, stdin=json.dumps(given).encode()).received
    assert sent == given | {"job": {"namespace": "spark", "name": "load"}}
