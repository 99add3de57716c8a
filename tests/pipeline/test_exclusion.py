import json

import pytest
from support.events import assert_valid, content, inputs, origins, writers
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage.settings.layers import resolve

FEED = node("feed", kind="source")
SECRET = node("write_offs", FEED, tags=("Private",), code="select id, id as loss from db.main.feed")
INLINE = node("inline", config={"materialized": "ephemeral"}, tags=("private",))
LOSSES = node(
    "losses", FEED, SECRET, code="select f.id, w.loss as n from db.main.feed f join db.main.write_offs w using (id)"
)
OTHER = node("my_write_offs", FEED, code="select id from db.main.feed")
TESTS = [
    node("unique_write_offs_id", SECRET, kind="test", tested_node=SECRET.unique_id),
    node("both", SECRET, LOSSES, kind="test"),
    node("relationships_losses_id__id__ref_write_offs_", SECRET, LOSSES, kind="test", tested_node=LOSSES.unique_id),
    node("unique_losses_id", LOSSES, kind="test", tested_node=LOSSES.unique_id),
    node("write_offs.adds_up", SECRET, kind="unit_test"),
]
NODES = [FEED, SECRET, LOSSES, OTHER, *TESTS]
COLUMNS = {"write_offs": ["id", "loss"], "losses": ["id", "n"]}


def build(site, **changes):
    chosen = site.settings(event_types="START,COMPLETE", **changes)
    return run(site, NODES, list(map(result, NODES[1:])), COLUMNS, settings=chosen)


def assert_kept_out(received):
    text = json.dumps(received).replace("my_write_offs", "")
    assert "write_offs" not in text
    assert '"loss"' not in text
    assert "unique_losses_id" in text
    assert_valid(received)
    losses, other = writers(received)["losses"], writers(received)["my_write_offs"]
    assert inputs(losses) == ["db.main.feed"]
    assert origins(losses) == {"id": ["feed.id"]}
    assert "sql" not in losses["job"]["facets"]
    assert "sql" in other["job"]["facets"]


@pytest.mark.parametrize("changes", [{"exclude": "tag:private", "omit_facets": "tags"}, {"exclude": "MAIN.WRITE_*"}])
def test_an_excluded_table_is_in_no_event_that_leaves(site, changes):
    report, _ = build(site, **changes)
    assert_kept_out(site.received)
    assert report.excluded_tables == 1
    assert report.is_whole
    assert report.unmatched_patterns == ()
    assert "w.loss as n" in site.events_file.read_text()


def test_publish_excludes_whatever_the_order_of_its_events(site):
    build(site, dry_run=True)
    backwards = b"\n".join(reversed(site.events_file.read_bytes().splitlines()))
    foreign = json.dumps(content("spark", inputs=[{"namespace": "duckdb://db.duckdb", "name": "db.main.write_offs"}]))
    flags = ("--oci-exclude", "tag:private", "--oci-event-types", "START,COMPLETE")
    done = site.run("publish", "-", *flags, stdin=foreign.encode() + backwards)
    assert done.code == 0
    assert "1 table excluded" in done.stderr
    assert_kept_out([event | {"outputs": event.get("outputs", [])} for event in done.received])


def test_a_package_and_an_ephemeral_model_and_a_pattern_that_matches_nothing(site):
    reader = node("reader", INLINE, code="with __dbt__cte__inline as (select 1 as id) from __dbt__cte__inline")
    report, _ = run(site, [INLINE, reader], settings=site.settings(exclude="tag:private,tag:typo"))
    assert "sql" not in writers(site.received)["reader"]["job"]["facets"]
    assert report.unmatched_patterns == ("tag:typo",)
    assert run(site, [OTHER], settings=site.settings(exclude="package:shop"))[1] == ["dbt-run-shop"]


@pytest.mark.parametrize(
    "written", ["[tag:a, b.*]", "['TAG: a', b.*]", "[{tag: a}, b.*]", "'tag:a, b.*'", "'tag: a b.*'"]
)
def test_patterns_as_people_write_them(tmp_path, written):
    (tmp_path / "dbt_oci.yml").write_text(f"exclude: {written}")
    assert resolve({}, tmp_path).exclude == ("tag:a", "b.*")


def test_a_selector_that_we_do_not_know_stops_all_sending():
    assert not resolve({"--oci-exclude": "path:models/hr"}).is_safe_to_send


def test_the_list_of_the_projects_nodes_never_leaves(site):
    run(site, [node("orders")])
    assert "dbt_oci_project" in site.events_file.read_text()
    assert "dbt_oci_project" not in str(site.received)
    assert site.run("publish", site.events_file).code == 0
    assert "dbt_oci_project" not in str(site.received)
