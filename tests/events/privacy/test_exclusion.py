import json

import pytest
from msgspec.structs import replace
from support.catalog import Answer
from support.events import assert_valid, content, inputs, of_job, origins, writers
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage.cli import summary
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
    done = site.call("publish", "-", *flags, stdin=foreign.encode() + backwards)
    assert done.code == 0
    assert "kept 1 table out" in done.stderr
    assert_kept_out([event | {"outputs": event.get("outputs", [])} for event in done.received])


def test_a_package_and_an_ephemeral_model_and_a_pattern_that_matches_nothing(site):
    reader = node("reader", INLINE, code="with __dbt__cte__inline as (select 1 as id) from __dbt__cte__inline")
    report, _ = run(site, [INLINE, reader], settings=site.settings(exclude="tag:private,tag:typo"))
    assert "sql" not in writers(site.received)["reader"]["job"]["facets"]
    assert report.unmatched_patterns == ("tag:typo",)
    assert run(site, [OTHER], settings=site.settings(exclude="package:shop")).sent_jobs == ["dbt-run-shop"]


@pytest.mark.parametrize(
    "written", ["[tag:a, b.*]", "['TAG: a', b.*]", "[{tag: a}, b.*]", "'tag:a, b.*'", "'tag: a b.*'"]
)
def test_patterns_as_people_write_them(tmp_path, written):
    (tmp_path / "dbt_oci.yml").write_text(f"exclude: {written}")
    assert list(map(str, resolve({}, tmp_path).exclude)) == ["tag:a", "b.*"]


def test_a_selector_that_we_do_not_know_stops_all_sending():
    assert not resolve({"--oci-exclude": "path:models/hr"}).is_safe_to_send


def test_the_list_of_the_projects_nodes_never_leaves(site):
    run(site, [node("orders")])
    assert "dbt_oci_project" in site.events_file.read_text()
    assert "dbt_oci_project" not in str(site.received)
    assert site.call("publish", site.events_file).code == 0
    assert "dbt_oci_project" not in str(site.received)


def excluding(site, patterns, nodes, results=None, **options):
    results = results or [result(each) for each in nodes if each.kind != "source"]
    return run(site, nodes, results, settings=site.settings(exclude=patterns, send="changes"), **options)


def test_a_pattern_that_matches_nothing_is_named_in_every_run(site, capsys):
    summary.show(excluding(site, "tag:privat", NODES).report)
    assert "The exclude pattern 'tag:privat' matches nothing." in capsys.readouterr().err


def test_a_tags_value(site):
    classes = {"a": "Secret", "b": "public", "c": ["internal", "secret"]}
    nodes = [node(name, meta={"class": value}) for name, value in classes.items()]
    assert excluding(site, "tag:class=secret", nodes).sent_jobs == ["b", "dbt-run-shop"]


def test_a_plus_follows_refs_ephemeral_models_and_sql_that_names_the_table(site):
    between = node("between", SECRET, config={"materialized": "ephemeral"})
    by_name = node("by_name", code="select id from db.main.write_offs")
    below = node("below", by_name, code="select id from db.main.by_name")
    nodes = [FEED, below, by_name, SECRET, between, node("by_ref", between), OTHER]
    assert excluding(site, "tag:private+", nodes).sent_jobs == ["dbt-run-shop", "my_write_offs"]
    assert excluding(site, "tag:private+", nodes, [result(below)]).sent_jobs == []
    nodes[2] = replace(by_name, code="select 1 as id")
    assert excluding(site, "tag:private+", nodes).sent_jobs == ["below", "by_name", "dbt-run-shop"]


def test_publish_knows_an_ephemeral_models_tags(site):
    reader = node("reader", INLINE, code="with __dbt__cte__inline as (select 1 as id) from __dbt__cte__inline")
    run(site, [INLINE, reader], settings=site.settings(dry_run=True))
    assert list(writers(site.call("publish", site.events_file, "--oci-exclude=tag:private").received)) == ["reader"]
    assert "inline" not in json.dumps(site.received)
    assert writers(site.call("publish", site.events_file, "--oci-exclude=tag:private+").received) == {}


def test_the_extended_job_name_and_its_childrens_parent_do_not_name_it(site, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_DBT_JOB_NAME", "dbt-run-shop-main_write_offs_")
    assert excluding(site, "tag:private", [FEED, SECRET, OTHER]).sent_jobs == [
        "dbt-run-shop-excluded_",
        "my_write_offs",
    ]
    assert writers(site.received)["my_write_offs"]["run"]["facets"]["parent"]["job"]["name"] == "dbt-run-shop-excluded_"


def test_a_table_that_is_excluded_late_is_named_in_each_run_and_withdrawn_once(site):
    run(site, NODES, list(map(result, NODES[1:])), COLUMNS)
    for _ in range(2):
        assert excluding(site, "tag:private", NODES, [result(OTHER)]).report.still_published == ("db.main.write_offs",)
    before, models = len(site.received), [result(each) for each in (SECRET, LOSSES, OTHER)]
    report, _ = excluding(site, "tag:private", NODES, models, sync="retire")
    assert report.still_published == ()
    assert {"db.main.shop.write_offs", "db.main.shop.losses.test", "test.shop.both"} < set(report.withdrawn_jobs)
    assert {event["job"]["name"] for event in site.received[before:]} > set(report.withdrawn_jobs)
    assert {name for event in site.received[before:] for name in inputs(event)} == {"db.main.feed"}
    assert excluding(site, "tag:private", NODES, models, sync="retire").sent_jobs == []


def test_what_waits_in_the_outbox_obeys_a_later_exclude(site):
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    run(site, NODES, [result(SECRET), result(LOSSES)], COLUMNS)
    site.catalog.script = lambda *_: None
    report, sent = excluding(site, "tag:private", NODES, [result(OTHER)])
    assert "losses" in sent
    assert "write_offs" not in json.dumps(site.received).replace("my_write_offs", "")
    assert [entry.job_name for entry in report.receipts[0].rejected] == ["db.main.shop.write_offs"]


def test_a_tests_table_of_failures_is_not_named_even_in_its_start(site):
    results = [result(TESTS[2], "warn", failures=1), result(TESTS[3], "pass", failures=0)]
    run(site, NODES, results, settings=site.settings(exclude="tag:private", event_types="START,COMPLETE"))
    written = [[table["name"] for table in event["outputs"]] for event in of_job(site.received, "losses.test")]
    assert list(filter(None, written)) == [["db.main.unique_losses_id"]] * 2
    assert "write_offs" not in json.dumps(site.received)


def test_a_name_that_is_one_of_our_words_takes_only_texts_and_the_run_says_so(site, capsys):
    names = ("documentation", "dbt_node", "model", "models", "identity", "owners", "metadata")
    hidden = [node(name, tags=("edr",)) for name in names]
    kept = node("fleet", owners=("ops",), file="models/fleet.sql", description="The bikes")
    told = node("trips", kept, description="With metadata")
    results = [result(kept, code="select 1 as id"), result(told, code="select id from db.main.fleet")]
    run(site, [kept, told], results)
    plain, before = writers(site.received), len(site.received)
    report, _ = run(site, [kept, told, *hidden], results, settings=site.settings(exclude="tag:edr"))
    sent = site.received[before:]
    assert writers(sent)["fleet"]["outputs"] == plain["fleet"]["outputs"]
    assert (
        writers(sent)["trips"]["outputs"][0]["facets"]["columnLineage"]
        == plain["trips"]["outputs"][0]["facets"]["columnLineage"]
    )
    assert writers(sent)["fleet"]["job"] == plain["fleet"]["job"]
    assert "With metadata" not in json.dumps(sent)
    summary.show(report)
    assert (
        "`exclude` withheld 1 text, such as descriptions and SQL, that mention these names: metadata (1)."
        in capsys.readouterr().err
    )
