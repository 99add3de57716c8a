"""A pull request's build in the schema `ci`, against production's."""

import json

import pytest
from msgspec.structs import replace
from support.answers import as_json, as_markdown, as_text
from support.builds import graph
from support.events import assert_valid, writers

from dbt_oci_lineage.answers.gate.compare import compare
from dbt_oci_lineage.answers.impact.reach import of_name
from dbt_oci_lineage.answers.impact.tags import spread
from dbt_oci_lineage.dbt.model import ColumnReader, DocumentedColumn, ManifestExposure
from dbt_oci_lineage.events.event import encode_event, parse_event, without_facets
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.warehouses import types

pytestmark = pytest.mark.xdist_group("compare")

CHAIN = {
    "fleet": "select id, colour, price from raw.bikes",
    "paint": "select id, upper(colour) as shade from {fleet}",
    "worth": "select sum(price) as total from {fleet}",
    "size": "select count(*) as bikes from {fleet}",
}
NO_PRICE = {"fleet": "select id, colour from raw.bikes"}
BOARD = {"model.shop.worth": (ManifestExposure("exposure.shop.board", "board", "dashboard"),)}


@pytest.fixture
def gate(warehouse):
    def compared(edits, base=CHAIN, only=None, accept=(), **more):
        baseline = graph(warehouse.build(base, **more))
        models = {name: sql for name, sql in (base | edits).items() if sql}
        return compare(baseline, graph(warehouse.build(models, "ci", only or edits, **more)), accept=accept)

    return compared


def changes(comparison):
    return {(c.impact.table.label, c.impact.column, c.kind, c.is_breaking) for c in comparison.changes}


def users(change):
    return [use.table.label for use in change.impact.uses]


def test_a_build_of_nothing_passes(gate):
    assert as_text(gate({})) == "No breaking change: 0 tables compared with the baseline, no change"


def test_a_break_comes_first_and_the_rest_is_folded(gate):
    comparison = gate({"fleet": "select id, lower(colour) as colour, 1 as wheels from raw.bikes"}, exposures=BOARD)
    assert as_markdown(comparison).split("\n\n")[:4] == [
        "**:x: 1 breaking change: 1 table compared with the baseline, the SQL of 2 not checked, 2 other changes**",
        "- fleet.price dropped (INTEGER), and is used by\n  - worth: total\n  - board (dashboard)",
        "<details><summary>Not breaking (1)</summary>",
        "- fleet: colour has a new expression; wheels added, which reaches paint",
    ]
    assert as_text(comparison).endswith("dbt-oci build --select fleet paint worth")


@pytest.mark.parametrize(("name", "passes"), [("fleet", True), ("FLEET.price", True), ("fleet.id", False)])
def test_an_accepted_break_is_still_shown(gate, name, passes):
    output = json.loads(as_json(gate(NO_PRICE, accept=[name])))
    assert output["breaking"] == (not passes)
    assert [(c["breaking"], c["accepted"]) for c in output["changes"]] == [(True, passes)]


def test_a_model_that_failed_is_judged_by_its_baseline(gate):
    comparison = gate(NO_PRICE, CHAIN | {"top": "select total from {worth}"}, only=["fleet", "paint", "worth", "top"])
    assert [(use.table.label, use.columns, use.whole) for use in comparison.changes[0].impact.uses] == [
        ("worth", ("total",), None),
        ("top", ("total",), None),
    ]
    assert [(each.table.label, each.reason) for each in comparison.not_compared] == [
        ("worth", "failed to build"),
        ("top", "skipped"),
    ]


def test_a_reader_that_was_fixed_too_is_not_broken(gate):
    assert not gate(NO_PRICE | {"worth": "select sum(id) as total from {fleet}"}).is_breaking


def test_a_column_that_is_named_and_not_used_still_breaks_its_reader(gate):
    base = {
        "fleet": CHAIN["fleet"],
        "ids": "with f as (select * from {fleet}), g as (select id, price from f) select id from g",
    }
    (change,) = gate(NO_PRICE, base).changes
    assert [(use.table.label, use.whole) for use in change.impact.uses] == [("ids", "sql")]


def test_a_wider_type_does_not_hide_new_logic(gate):
    comparison = gate({"fleet": "select id::bigint as ID, colour, (price * 2)::bigint as price from raw.bikes"})
    assert changes(comparison) == {
        ("fleet", "ID", "retyped", False),
        ("fleet", "price", "retyped", False),
        ("fleet", "price", "changed", False),
    }


def test_new_rows_reach_every_reader_and_a_new_column_only_stars(gate):
    base = CHAIN | {"copy": "select * from {fleet}", "few": "with f as (select * from {fleet}) select id from f"}
    assert gate({"fleet": "select id, colour, price, 2 as wheels from raw.bikes"}, base).commands[0].selectors == (
        "copy",
        "fleet",
    )
    comparison = gate({"fleet": CHAIN["fleet"] + " where price > 5"}, base)
    assert changes(comparison) == {("fleet", None, "changed", False)}
    assert set(comparison.commands[0].selectors) == set(base)


def test_a_removed_model_breaks_only_what_still_reads_it(warehouse):
    shop = warehouse.build(CHAIN, exposures=BOARD)
    other = warehouse.build({"shades": "select shade from prod.paint"}, "theirs", project="other")
    comparison = compare(
        graph(shop, other),
        graph(warehouse.build({"fleet": CHAIN["fleet"]}, "ci", [], left_out=frozenset(["model.shop.size"]))),
    )
    assert {change.impact.table.label: (users(change), change.impact.exposures) for change in comparison.changes} == {
        "paint": (["shades"], ()),
        "worth": ([], ()),
    }
    assert [each.reason for each in comparison.not_compared] == ["disabled in this target"]
    assert comparison.rebuild == ("model.other.shades",)
    assert comparison.commands == ()
    assert "shades (project other)" in as_text(comparison)


def test_an_edit_that_was_not_built_is_not_passed_in_silence(gate):
    base = {"inline": "select id from raw.bikes", "ids": "select id from {inline}", "fleet": CHAIN["fleet"]}
    ephemeral = {"inline": {"config": {"materialized": "ephemeral"}}}
    comparison = gate({"inline": "select 2 as id"} | NO_PRICE, base, only=["inline"], more=ephemeral)
    assert {each.table.label: each.reason for each in comparison.not_compared} == dict.fromkeys(
        ("ids", "fleet"), "edited, but not built"
    )


def test_a_baseline_of_the_first_release_has_no_checksums_and_no_list_of_nodes(warehouse):
    old = [without_facets(event, ["dbt_oci_project"]) for event in warehouse.build(CHAIN)]
    old = [
        replace(e, job=replace(e.job, facets={k: v for k, v in e.job.facets.items() if k != "dbt_oci"})) for e in old
    ]
    models = {
        "fleet": "select id, -price as price from raw.bikes",
        "worth": CHAIN["worth"].upper().replace("FLEET", "fleet"),
    }
    assert changes(compare(graph(old), graph(warehouse.build(models, "ci")))) == {
        ("fleet", "colour", "dropped", False),
        ("fleet", "price", "changed", False),
        *((name, None, "removed", False) for name in ("paint", "size")),
    }


def test_a_metric_breaks_only_with_its_own_column(gate, warehouse):
    readers = {"model.shop.fleet": (ColumnReader("metric.shop.cost", "cost", "metric", ("coalesce", "price")),)}
    comparison = gate({"fleet": "select id from raw.bikes"}, {"fleet": CHAIN["fleet"]}, semantic_readers=readers)
    assert {c.impact.column: [metric.name for metric in c.impact.metrics] for c in comparison.changes} == {
        "colour": [],
        "price": ["cost"],
    }
    sent = [json.loads(encode_event(event)) for event in warehouse.build(CHAIN, semantic_readers=readers)]
    assert_valid(sent)
    assert writers(sent)["fleet"]["outputs"][0]["facets"]["dbt_oci_semantic"]["readers"][0]["columns"] == ["price"]


def test_an_ephemeral_model_and_an_exposure_have_names_too(warehouse):
    models = {
        "inline": "select id from raw.bikes",
        "worth": "select id from {inline}",
        "top": "select 1 as n from {worth}",
    }
    lineage = graph(
        warehouse.build(models, more={"inline": {"config": {"materialized": "ephemeral"}}}, exposures=BOARD)
    )
    assert as_text(of_name(lineage, "inline")).splitlines() == [
        "inline reaches 2 tables and 1 exposure",
        "  worth",
        "  top",
        "  board (dashboard)",
    ]
    assert as_text(of_name(lineage, "board")).splitlines() == [
        "board (dashboard) is made from 2 tables",
        "  worth",
        "  bikes",
    ]


def test_a_tag_is_masked_only_where_every_path_masks_it(warehouse):
    models = CHAIN | {
        "hidden": "select md5(coalesce(colour, '')) as token,"
        " count(case when colour = 'red' then 1 end) over () as reds,"
        " colour = 'red' as is_red, if(colour = 'red', 1, 0) as flag from {fleet}",
        "mixed": "select lower(token) as low, token || shade as joined from {hidden}, {paint}",
    }
    lineage = graph(
        warehouse.build(models, more={"fleet": {"columns": (DocumentedColumn("colour", meta={"PII": True}),)}})
    )
    assert {f"{h.table.label}.{h.column}": h.how.name for h in spread(lineage, "pii").holders} == {
        "fleet.colour": "TAGGED",
        **dict.fromkeys(("paint.shade", "hidden.is_red", "mixed.joined"), "VALUE"),
        **dict.fromkeys(("hidden.token", "hidden.reds", "mixed.low"), "MASKED"),
        "hidden.flag": "CONDITION",
    }
    with pytest.raises(UserError, match="Did you mean tag:pii"):
        spread(lineage, "PIII")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("INTEGER", "BIGINT"),
        ("INTEGER", "DECIMAL(12,2)"),
        ("INTEGER", "DOUBLE"),
        ("NUMBER(10,2)", "NUMBER(12,3)"),
        ("NUMBER(10,0)", "NUMBER"),
        ("NUMBER(10,0)", "NUMBER(*,0)"),
        ("VARCHAR2(20)", "VARCHAR2(20 CHAR)"),
        ("VARCHAR2(20)", "NVARCHAR2(40)"),
        ("character varying(20)", "text"),
        ("nvarchar(20)", "nvarchar(max)"),
        ("real", "double precision"),
        ("TIMESTAMP(6) WITH TIME ZONE", "TIMESTAMP(9) WITH TIME ZONE"),
    ],
)
def test_a_type_widens_one_way(old, new):
    assert types.widens(old, new)
    assert not types.widens(new, old)
    assert not types.is_same(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [("BIGINT", "DOUBLE"), ("NUMBER(10,2)", "NUMBER(10,4)"), ("INTEGER", "VARCHAR"), ("DATE", "TIMESTAMP")],
)
def test_other_changes_of_type_do_not_widen(old, new):
    assert not types.widens(old, new)


def test_a_seed_that_another_project_reads_as_a_model_is_still_this_projects_seed(warehouse):
    def as_seed(events):
        return [
            parse_event(json.loads(encode_event(e).replace(b"model.shop.rates", b"seed.shop.rates"))) for e in events
        ]

    ours = as_seed(warehouse.build({"rates": "select 1 as zone, 2 as fee"}))
    theirs = warehouse.build(
        {"rates": "select 1 as zone, 2 as fee", "fees": "select fee from {rates}"},
        only=["fees"],
        project="other",
        more={"fees": {"owners": ("Finance",)}},
    )
    theirs = [
        parse_event(json.loads(encode_event(e).replace(b"model.other.rates", b"model.shop.rates"))) for e in theirs
    ]
    comparison = compare(graph(ours, theirs), graph(as_seed(warehouse.build({"rates": "select 1 as zone"}, "ci"))))
    assert changes(comparison) == {("rates", "fee", "dropped", True)}
    assert "fees (project other, owned by Finance): fee" in as_text(comparison)


def test_a_cut_in_markdown_hides_no_break(gate):
    names = [f"a_column_with_a_long_name_{number}" for number in range(400)]
    base = {"fleet": f"select 1 as id, {', '.join(f'1 as {name}' for name in names)}", "paint": "select * from {fleet}"}
    comment = as_markdown(gate({"fleet": "select 1 as id"}, base)).replace("\\", "")
    assert all(name in comment for name in names)
