"""`impact --compile` on one pull request of many separate edits, with CI in a database of its own."""

import json
import shlex

import duckdb
import pytest
from support.site import Site

BIKES = "{{ source('raw', 'bikes') }}"
FLEET = f"select id, colour, price from {BIKES}"
LOG = "{{ config(materialized='incremental', on_schema_change='append_new_columns') }} select * from {{ ref('base') }}"
NEWER = "{% if is_incremental() %} where COLUMN > (select max(COLUMN) from {{ this }}) {% endif %}"
PIVOT = (
    "{% set shades = run_query('select distinct colour from ' ~ source('raw', 'bikes')).columns[0]"
    " if execute and flags.WHICH != 'compile' else [] %}"
    "select id {% for shade in shades %}, 1 as {{ shade }} {% endfor %} from " + BIKES
)
SINCE = (
    "{% set least = run_query('select min(price) from ' ~ source('raw', 'bikes'))[0][0] if execute %}"
    "select COLUMN from " + BIKES + " where price >= {{ least }}"
)
MARKS = "{% if execute and target.name == 'prod' %}{% do run_query('create table mark (n int)') %}{% endif %}"
NAMES = "{{ adapter.get_columns_in_relation(ref('fleet')) | map(attribute='name') | join(', ') }}"
IF_THERE = (
    "{% set table = source(SOURCE) %}{% if adapter.get_relation(table.database, table.schema, table.identifier) %}"
    "select * from {{ table }} {% else %} select 0 as nothing {% endif %}"
)
CONTRACT = "{{ config(materialized='table', contract={'enforced': true}) }} "
BEFORE = {
    "profiles.yml": """
        shop:
          target: ci
          outputs:
            prod: {type: duckdb, path: shop.duckdb, threads: 1}
            ci: {type: duckdb, path: ci/ci.duckdb, threads: 1}
        """,
    "dbt_project.yml": """
        name: shop
        profile: shop
        vars: {least: 1, unused: 1}
        models: {shop: {only_live: {+enabled: "{{ target.name == 'prod' }}"}}}
        """,
    "models/all.yml": """
        sources: [{name: raw, tables: [{name: bikes}, {name: docks}]}]
        models: [{name: promised, columns: [{name: id, data_type: int}, {name: price, data_type: int}]}]
        """,
    "models/stands.yml": "sources: [{name: old_name, schema: raw, tables: [{name: stands}]}]",
    "models/renamed_source.sql": IF_THERE.replace("SOURCE", "'old_name', 'stands'"),
    "models/new_source.sql": IF_THERE.replace("SOURCE", "'old_name', 'stands'"),
    "macros/doubled.sql": "{% macro doubled(x) %}{{ adapter.dispatch('doubled')(x) }}{% endmacro %}",
    "macros/default.sql": "{% macro default__doubled(x) %}{{ x }} * 2{% endmacro %}",
    "models/fleet.sql": FLEET,
    "models/only_live.sql": "select id {% if target.name == 'prod' %}, colour {% endif %} from {{ ref('fleet') }}",
    "models/listed.sql": "select " + NAMES + " from {{ ref('fleet') }}",
    "models/base.sql": "select 1 as id, 2 as price",
    "models/log.sql": LOG + NEWER.replace("COLUMN", "id"),
    "models/tally.sql": PIVOT,
    "models/untouched_tally.sql": PIVOT + " where '{{ target.path }}' > ''",
    "models/marks.sql": MARKS + FLEET,
    "models/since.sql": SINCE.replace("COLUMN", "id"),
    "models/own_function.sql": f"select only_in_production(price) as price from {BIKES}",
    "models/by_macro.sql": f"select {{{{ doubled('price') }}}} as price from {BIKES}",
    "models/by_variable/by_variable.sql": f"{FLEET} where price > {{{{ var('least') }}}}",
    "models/by_variable/neighbour.sql": FLEET,
    "models/promised.sql": f"{CONTRACT} select id, price from {BIKES}",
    "models/docked.sql": "select * from {{ source('raw', 'docks') }}",
    "models/streets.sql": "select street from {{ ref('docked') }}",
}
AFTER = {
    "dbt_project.yml": BEFORE["dbt_project.yml"].replace(": 1", ": 2"),
    "macros/default.sql": "{% macro default__doubled(x) %}sum({{ x }}) + id{% endmacro %}",
    "models/fleet.sql": f"select id, price from {BIKES}",
    "models/base.sql": "select 1 as id, 2 || ' EUR' as price, 3 as seen",
    "models/log.sql": LOG + NEWER.replace("COLUMN", "seen"),
    "models/tally.sql": PIVOT + " where id > 0",
    "models/marks.sql": MARKS + FLEET + " where id > 0",
    "models/since.sql": SINCE.replace("COLUMN", "idd"),
    "models/own_function.sql": f"select only_in_production(id) as price from {BIKES}",
    "models/promised.sql": f"{CONTRACT} select id from {BIKES}",
    "models/stands.yml": "sources: [{name: new_name, schema: raw, tables: [{name: stands}, {name: racks}]}]",
    "models/renamed_source.sql": IF_THERE.replace("SOURCE", "'new_name', 'stands'"),
    "models/new_source.sql": IF_THERE.replace("SOURCE", "'new_name', 'racks'"),
    "models/new_lack.sql": "select * from raw.only_in_production",
    "models/new_typo.sql": f"select id,, price from {BIKES}",
    "models/new_column.sql": "select spaces from {{ ref('docked') }}",
}
ASK = ("impact", "--baseline", "prod/openlineage.jsonl", "--compile", "--fail-on-breaking")

pytestmark = [pytest.mark.every_dbt, pytest.mark.xdist_group("rehearsal")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("rehearsal")) as made:
        made.add_project(BEFORE | {"ci/.keep": ""})
        made.sql(
            "create schema raw; create table raw.bikes as select 1 as id, 'red' as colour, 20 as price;"
            "create table raw.docks (id int, street text); create macro only_in_production(x) as x;"
            "create table raw.stands (id int); create table raw.racks (id int)"
        )
        built = made.run("run", "-t", "prod", "--target-path=prod", "--oci-dry-run")
        assert built.code == 0, built.stdout
        with duckdb.connect(made.project / "ci" / "ci.duckdb") as ci:  # its one source has drifted
            ci.execute("create schema raw; create table raw.docks (id int, spaces int)")
        made.write(AFTER)
        yield made


@pytest.fixture(scope="module")
def answer(site):
    run = site.run(*ASK, "--format=json")
    assert run.code == 1, run.stderr
    return json.loads(run.stdout)


def changes(answer, name):
    own = (each for each in answer["changes"] if each["table"]["node"].endswith(f".{name}"))
    return {(each["column"], each["change"], each["breaking"]) for each in own}


def reason(answer, name, among="changes"):
    return next(each["reason"] for each in answer[among] if each.get("table", each)["node"].endswith(f".{name}"))


def test_the_warehouses_error_is_given_for_a_new_model_and_for_an_edited_macro(answer):
    assert changes(answer, "new_typo") == {(None, "invalid", True)}
    assert (None, "invalid", True) in changes(answer, "by_macro")
    errors = [each["reason"] for each in answer["changes"] if each["change"] == "invalid"]
    assert any("GROUP BY" in error for error in errors)
    assert not any("LINE" in error or "^" in error for error in errors)  # they point into SQL that the user never wrote


def test_jinja_and_config_are_rendered_with_productions_target_name(answer):
    (dropped,) = (each for each in answer["changes"] if each["table"]["node"].endswith(".fleet"))
    assert dropped["breaking"]
    assert [each["node"] for each in dropped["downstream"]] == ["model.shop.only_live"]


def test_a_macro_that_lists_columns_gets_the_new_ones(answer):
    assert changes(answer, "listed") == {("colour", "dropped", False)}


def test_a_macro_that_takes_only_a_value_from_rows_is_checked(answer):
    assert (None, "invalid", True) in changes(answer, "since")


def test_a_source_that_is_renamed_in_yaml_is_still_productions_table(answer):
    assert changes(answer, "renamed_source") == set()


def test_what_a_macro_makes_of_a_source_that_ci_cannot_see_is_no_change(answer):
    assert changes(answer, "new_source") == set()
    assert "the source racks, which this target cannot see" in reason(answer, "new_source", "not_compared")


def test_an_incremental_branch_reads_productions_table(answer):
    assert {("price", "retyped", True), ("seen", "added", True)} <= changes(answer, "log")
    assert answer["full_refresh"] == ["model.shop.log"]


def test_what_ci_lacks_or_may_not_do_is_not_compared_and_is_no_break(answer):
    doubted = {each["node"].rpartition(".")[2] for each in answer["not_compared"]}
    assert doubted == {"tally", "marks", "own_function", "new_lack", "new_source"}
    assert not any(is_breaking for name in doubted for _, _, is_breaking in changes(answer, name))
    assert "more than a plain query" in reason(answer, "marks", "not_compared")
    assert "refuses production's SQL too" in reason(answer, "own_function", "not_compared")


def test_nothing_is_written_and_cis_own_parse_is_left_alone(answer, site):
    with duckdb.connect(site.project / "ci" / "ci.duckdb") as ci:
        assert ci.execute("select table_name from information_schema.tables").fetchall() == [("docks",)]
    assert not (site.project / "target" / "partial_parse.msgpack").exists()


def test_no_edit_is_no_change_however_it_compiles(answer):
    assert changes(answer, "untouched_tally") == set()
    assert changes(answer, "by_variable") == {(None, "changed", False)}
    assert not {"model.shop.untouched_tally", "model.shop.neighbour"} & set(answer["rebuild"])


def test_a_column_lost_under_a_contract_is_listed_once(answer):
    assert changes(answer, "promised") == {("price", "dropped", True)}
    assert "contract" in reason(answer, "promised")


def test_a_source_that_has_drifted_is_reported_with_its_readers_and_breaks_nothing(answer):
    assert changes(answer, "docks") == {("street", "dropped", False), ("spaces", "added", False)}
    lost = next(each for each in answer["changes"] if each["column"] == "street")
    assert [each["node"] for each in lost["downstream"]] == ["model.shop.docked", "model.shop.streets"]
    assert changes(answer, "docked") == changes(answer, "new_column") == set()


def test_with_every_break_accepted_the_first_line_and_the_commands_say_what_is_left(answer, site):
    broken = {each["table"]["node"] for each in answer["changes"] if each["breaking"]}
    run = site.run(*ASK, *(f"--accept={node}" for node in broken))
    assert run.code == 0
    assert run.stdout.startswith("--full-refresh must be run. Not known whether anything breaks: ")
    first, second = (shlex.split(line) for line in run.stdout.splitlines() if line.startswith("  dbt-oci build"))
    assert "base" in first
    assert second == ["dbt-oci", "build", "--full-refresh", "--select", "log"]
    selectors = first[first.index("--select") + 1 :]
    listed = site.run("ls", "-t", "prod", "-q", "--output=name", "--target-path=prod", "-s", *selectors, program="dbt")
    assert set(listed.stdout.split()) == {node.rpartition(".")[2] for node in answer["rebuild"]} - {"log"}
