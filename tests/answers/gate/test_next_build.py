"""What production's next build would do, where CI's build from nothing does not show it."""

import dataclasses
import json

import msgspec
import pytest
from support.answers import as_json, as_markdown, as_text
from support.builds import graph

from dbt_oci_lineage.answers.gate.compare import compare
from dbt_oci_lineage.answers.impact.reach import of_name
from dbt_oci_lineage.dbt import manifest
from dbt_oci_lineage.dbt.model import ColumnReader, DocumentedColumn, ManifestExposure
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.warehouses import types

pytestmark = pytest.mark.xdist_group("compare")

FLEET = "select id, colour, price from raw.bikes"
WIDER, NARROWER = "select id, colour, price, 2 as wheels from raw.bikes", "select id, colour from raw.bikes"
AS_TEXT, BIGGER = (FLEET.replace("price", f"{value} as price") for value in ("price || ' EUR'", "price::bigint"))


@pytest.fixture
def gate(warehouse):
    def compared(base, edits, was=None, now=None, only=None, tags=(), accept=(), **more):
        baseline = graph(warehouse.build(base, more=was))
        current = graph(warehouse.build(base | edits, "ci", only or list(edits), more=now or was, **more))
        return compare(baseline, current, accept=accept, tags=tags)

    return compared


def incremental(mode=None, **more):
    config = {"materialized": "incremental", "on_schema_change": mode, "unique_key": more.pop("unique_key", "id")}
    return {"fleet": {"config": config, **more}}


def breaks(comparison):
    return {(each.impact.table.label, each.impact.column, each.kind) for each in comparison.changes if each.is_breaking}


@pytest.mark.parametrize(
    ("mode", "failing"),
    [
        (None, [NARROWER, AS_TEXT, BIGGER]),
        ("fail", [WIDER, NARROWER, AS_TEXT, BIGGER]),
        ("append_new_columns", [AS_TEXT, BIGGER]),
        ("sync_all_columns", []),
    ],
)
def test_each_on_schema_change(gate, mode, failing):
    for sql in (WIDER, NARROWER, AS_TEXT, BIGGER):
        comparison = gate({"fleet": FLEET}, {"fleet": sql}, incremental(mode))
        assert comparison.full_refresh == (["model.shop.fleet"] if sql in failing else []), sql
        assert comparison.is_breaking == (sql in failing), sql


@pytest.mark.parametrize(
    ("value", "is_accepted"),
    [("DATE", True), ("TIMESTAMP(6) WITH LOCAL TIME ZONE", True), ("TIMESTAMP[]", False), ("daterange", False)],
)
def test_a_timestamp_column_takes_other_times_but_no_array_or_range(value, is_accepted):
    assert types.holds("TIMESTAMP", value) == is_accepted


def test_an_ignored_column_breaks_a_reader_even_through_a_star(gate):
    base = {"fleet": FLEET, "copy": "select * from {fleet}", "top": "select id from {copy}"}
    comparison = gate(base, {"fleet": WIDER, "top": "select wheels from {copy}"}, incremental(), only=list(base))
    assert breaks(comparison) == {("fleet", "wheels", "added")}
    assert "dbt-oci build --full-refresh --select fleet" in as_text(comparison)


def test_a_new_key_must_be_in_productions_table(gate):
    assert gate({"fleet": FLEET}, {"fleet": WIDER}, incremental(), incremental(unique_key="wheels")).full_refresh
    assert not gate({"fleet": FLEET}, {"fleet": FLEET}, incremental(), incremental(unique_key="colour")).is_breaking


def test_a_branch_that_ci_did_not_run_goes_by_its_words(gate):
    base = {"base": FLEET, "fleet": "select id from {base}"}
    comparison = gate(base, {"base": NARROWER}, incremental(incremental_words=("price", "where")), only=list(base))
    assert breaks(comparison) == {("base", "price", "dropped")}
    comparison = gate(base, {"fleet": base["fleet"]}, incremental(), incremental(incremental_words=("typo",)))
    assert "is_incremental() branch has changed" in comparison.not_compared[0].reason


def test_a_model_that_failed_in_ci_names_the_column_that_it_lacks(gate):
    assert breaks(gate({"fleet": FLEET}, {"new": "select wheels from {fleet}"})) == {("fleet", "wheels", "missing")}


@pytest.mark.parametrize("edit", ["select price, colour, id from raw.bikes", WIDER])
def test_columns_that_no_longer_line_up_in_a_union(gate, edit):
    base = {"fleet": FLEET, "spare": FLEET, "every": "select * from {fleet} union all select * from {spare}"}
    assert breaks(gate(base, {"fleet": edit})) == {("fleet", None, "reordered")}
    assert breaks(gate(base, {"fleet": edit, "spare": edit})) == set()


def test_a_rename_in_a_unions_later_branch_breaks_nothing(gate):
    base = {"fleet": FLEET, "spare": FLEET, "every": "select * from {fleet} union all select * from {spare}"}
    base["paint"] = "select colour from {every}"
    renamed = FLEET.replace("colour", "colour as hue")
    assert breaks(gate(base, {"spare": renamed})) == set()
    assert gate(base, {"fleet": renamed}).is_breaking
    assert gate(base, {"spare": NARROWER}).is_breaking


def test_a_move_breaks_only_a_reader_that_spells_the_name_out(gate):
    base, moved = {"fleet": FLEET, "by_ref": "select id from {fleet}"}, {"fleet": {"place": {"schema": "ops"}}}
    assert [(each.kind, each.is_breaking) for each in gate(base, {"fleet": FLEET}, now=moved).changes] == [
        ("moved", False)
    ]
    comparison = gate(base | {"by_name": "select id from prod.fleet"}, {"fleet": FLEET}, now=moved)
    assert [use.table.label for use in comparison.changes[0].impact.uses] == ["by_name"]


def test_a_test_or_a_hook_that_names_a_dropped_column(gate):
    readers = {"model.shop.fleet": (ColumnReader("test.shop.has_price", "has_price", "column test", ("price",)),)}
    comparison = gate({"fleet": FLEET}, {"fleet": "select id from raw.bikes"}, code_readers=readers)
    assert breaks(comparison) == {("fleet", "price", "dropped")}
    assert "has_price (column test)" in as_text(comparison)


def test_the_words_of_tests_hooks_and_functions():
    def entry(unique_id, parents=(), **more):
        return {"unique_id": unique_id, "name": unique_id.split(".")[2], "depends_on": {"nodes": parents}} | more

    a, b = "model.shop.a", "model.shop.b"
    related = {"name": "relationships", "kwargs": {"column_name": "b_id", "field": "id", "to": "ref('b')"}}
    nodes = [
        entry(a, config={"post-hook": [{"sql": "{{ index(this, 'seen') }} -- not_this"}]}),
        entry(b),
        entry("test.shop.related", [b, a], attached_node=a, test_metadata=related),
        entry("function.shop.total", [b], raw_code="select sum(price) as cost from {{ ref('b') }} where 'x'"),
    ]
    content = {"metadata": {}, "nodes": {each["unique_id"]: each for each in nodes}}
    parsed = manifest.parse(msgspec.json.decode(json.dumps(content), type=manifest.RawManifest))
    assert {
        node: [(each.type, " ".join(each.words)) for each in readers] for node, readers in parsed.code_readers.items()
    } == {
        a: [("hook", "index seen this"), ("column test", "b_id")],
        b: [("column test", "id"), ("function", "from price select sum where")],
    }


def test_what_a_partial_baseline_lacks_is_unknown_and_never_new(warehouse):
    models = {"fleet": FLEET, "paint": "select colour from {fleet}", "top": "select colour from {paint}"}
    warehouse.build(models)
    baseline = graph(warehouse.build(models, only=["fleet"]))
    asked = of_name(baseline, "fleet.price")
    assert [(use.table.label, use.whole) for use in asked.uses] == [("paint", "unknown"), ("top", "unknown")]
    comparison = compare(baseline, graph(warehouse.build(models | {"new": "select 1"}, "ci", ["paint"])))
    assert comparison.new == ()
    assert sorted(each.table.label for each in comparison.not_compared) == ["new", "paint", "top"]


def test_a_model_that_is_both_built_and_deferred_keeps_its_plain_name(warehouse):
    models = {"fleet": FLEET, "paint": "select colour from {fleet}"}
    baseline = graph(warehouse.build(models))
    edited = models | {"fleet": WIDER}
    current = graph(warehouse.build(edited, "ci", ["paint"]), warehouse.build(edited, "ci", ["fleet"]))
    assert "  fleet.wheels added" in as_text(compare(baseline, current))


def test_a_table_with_no_events_is_not_said_to_lack_a_column(warehouse):
    models = {"fleet": FLEET, "paint": "select colour from {fleet}"}
    partial = graph(warehouse.build(models, only=["fleet"]))
    with pytest.raises(UserError, match="do not list the columns of paint"):
        of_name(partial, "paint.colour")
    with pytest.raises(UserError, match="fleet has no column 'hue'"):
        of_name(partial, "fleet.hue")


def test_a_baseline_of_an_earlier_release_says_what_it_cannot_tell(warehouse):
    old = graph(warehouse.build({"fleet": FLEET}))
    old = replace_projects(old, code_readers=None)
    comparison = compare(
        old, graph(warehouse.build({"fleet": FLEET}, "ci", more={"fleet": {"place": {"alias": "bikes"}}}))
    )
    assert [each.kind for each in comparison.changes] == ["moved"]
    assert "the baseline does not list them" in as_text(comparison)


def replace_projects(lineage, **changes):
    return dataclasses.replace(
        lineage, projects=tuple(dataclasses.replace(each, **changes) for each in lineage.projects)
    )


def test_tagged_values_spread_only_unmasked_and_whoever_has_the_tag(gate):
    tagged = {"fleet": {"columns": (DocumentedColumn("colour", tags=("pii",)),)}}
    base = {"fleet": FLEET, "paint": "select md5(colour) as shade, colour as had from {fleet}"}
    edit = {"paint": "select colour as shade, colour as had, md5(colour) as token from {fleet}"}
    for was, now in ((tagged, tagged), (tagged, {"fleet": {}}), (None, tagged)):
        comparison = gate(base, edit, was, now, tags=["pii"])
        assert [each["column"] for each in json.loads(as_json(comparison))["spread"]] == ["shade"]
    assert not gate(base, edit, tagged, tags=["pii"], accept=["paint.shade"]).has_spread


def test_a_long_list_is_folded_under_its_break(gate):
    boards = {
        "model.shop.fleet": tuple(ManifestExposure(f"exposure.shop.b{n}", f"b{n}", "dashboard") for n in range(2000))
    }
    comment = as_markdown(gate({"fleet": FLEET}, {"fleet": "select id from raw.bikes"}, exposures=boards))
    assert "- fleet: colour, price dropped, which affects" in comment
    assert comment.count("<details><summary>1,995 more</summary>") == 1
    assert len(comment) < 20_000


def test_a_table_that_keeps_its_type_hides_a_new_one_from_its_readers(gate):
    base, edit = {"fleet": FLEET, "copy": "select * from {fleet}"}, {"fleet": FLEET.replace("colour", "1 as colour")}
    comparison = gate(base, edit, incremental(), only=list(base))
    assert [(each.impact.table.label, each.is_breaking) for each in comparison.changes if each.kind == "retyped"] == [
        ("fleet", False)
    ]


@pytest.mark.parametrize(("column", "holds"), [("numeric", True), ("numeric(38,9)", False), ("bigint", False)])
def test_only_a_number_with_no_limits_holds_a_float(column, holds):
    assert types.holds(column, "double precision") is holds
