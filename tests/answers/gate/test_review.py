"""One pull request that edits tests, hooks and names, as the gate tells a reviewer of it."""

import json

import pytest
from support.site import Site

BIKES = "{{ source('raw', 'bikes') }}"
FLEET = f"select id, colour, price from {BIKES}"
HOOKED = "{{ config(post_hook='select COLUMN from {{ this }}') }} " + FLEET
TWO = "select a.id from {{ ref('fleet') }} a join {{ ref('twin') }} b on a.id = b.id where COLUMN is null"
KEPT = "{{ config(materialized='incremental') }} select id, price * 2 as price from " + BIKES
BOTH = "select * from {{ ref('north') }} union all select * from {{ ref('south') }}"
BEFORE = {
    "models/sources.yml": "sources: [{name: raw, tables: [{name: bikes}]}]",
    **{f"models/{name}.sql": FLEET for name in ("fleet", "twin", "old_name", "north", "south", "unused")},
    "models/copied.sql": "select * from {{ ref('fleet') }}",
    "models/paint.sql": "select upper(colour) as shade from {{ ref('copied') }}",
    "models/of_renamed.sql": "select price * 2 as twice from {{ ref('old_name') }}",
    "models/both_sides.sql": f"with u as ({BOTH}) select colour from u",
    "models/hooked.sql": HOOKED.replace("COLUMN", "id"),
    "models/same_hook.sql": HOOKED.replace("COLUMN", "price"),
    "models/kept.sql": KEPT,
    "tests/of_the_lost.sql": TWO.replace("COLUMN", "a.colour"),
    "tests/of_the_other.sql": TWO.replace("COLUMN", "b.colour"),
    "tests/edited.sql": "select id from {{ ref('twin') }} where price < 0",
}
AFTER = {
    "models/fleet.sql": f"select id, price from {BIKES}",
    "models/new_name.sql": FLEET,
    "models/of_renamed.sql": BEFORE["models/of_renamed.sql"].replace("old_name", "new_name"),
    "models/north.sql": f"select 1 as wheels, id, colour, price from {BIKES}",
    "models/hooked.sql": HOOKED.replace("COLUMN", "idd"),
    "models/same_hook.sql": BEFORE["models/same_hook.sql"] + " where id > 0",
    "models/kept.sql": KEPT.replace("* 2", "* 3"),
    "tests/edited.sql": "select id from {{ ref('twin') }} where price < (0",
    "tests/new_and_right.sql": "select id from {{ ref('twin') }} where price < 0",
}
ASK = ("impact", "-t", "ci", "--baseline", "prod/openlineage.jsonl")

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("review")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("review")) as made:
        made.add_project(BEFORE)
        made.sql("create schema raw; create table raw.bikes as select 1 as id, 'red' as colour, 20 as price")
        assert made.run("build", "--target-path=prod", "--oci-dry-run").code == 0
        made.write(AFTER)
        for name in ("old_name", "unused"):
            (made.project / f"models/{name}.sql").unlink()
        yield made


def test_the_causes_in_order(site):
    lines = site.run(*ASK, "--compile").stdout.splitlines()
    assert lines[0].startswith("3 breaking changes: ")
    assert lines[3].startswith("  the test edited is invalid: ")
    assert lines[4 : lines.index("Not breaking:")] == [
        "  fleet.colour dropped (VARCHAR), and is used by",
        "    copied: colour",
        "    paint: shade",
        "    of_the_lost (test)",
        "  north has another list of columns: its columns no longer line up in a union where south lacks wheels, in",
        "    both_sides",
        "",
        "Removed, and not breaking:",
        "  old_name, unused removed",
        "",
        "Not compared:",
        "  hooked: a hook is new or edited, and only a build runs it",
        "",
    ]
    assert "  kept.price has a new expression. Its old rows keep the old values until --full-refresh" in lines
    assert not any("of_renamed." in line for line in lines)


def test_with_no_warehouse_a_test_of_two_tables_goes_by_its_sql(site):
    site.run("run", "-t", "ci", "-s", "fleet", "--oci-dry-run")
    changes = json.loads(site.call(*ASK, "--format=json").stdout)["changes"]
    assert [reader["name"] for change in changes for reader in change["other_readers"]] == ["of_the_lost"]


def test_what_else_fails_a_build_and_what_does_not(tmp_path):
    unit = {"name": "keeps", "model": "tested", "expect": {"rows": []}, "given": [{"input": "ref('one')", "rows": []}]}
    typed = "seeds: [{name: rates, config: {column_types: {rate: '%s', note: %s, whole: %s}}}]"
    with Site(tmp_path) as site:
        site.add_project(
            {
                "models/one.sql": "select 1 as id",
                "models/two.sql": "select 2 as id",
                "models/tested.sql": "select id from {{ ref('one') }}",
                "models/unit.yml": json.dumps({"unit_tests": [unit]}),
                "seeds/rates.csv": "rate,note,whole\n1.25,,20.00\n",
                "seeds/rates.yml": typed % ("decimal(9,2)", "int", "int"),
                "docks.csv": "id,slots\n1,5\n",
                "models/f.yml": "sources: [{name: f, meta: {external_location: docks.csv}, tables: [{name: t}]}]",
                "models/docks.sql": "{{ config(materialized='table') }} select * from {{ source('f', 't') }}",
            }
        )
        assert site.run("build", "--target-path=prod", "--oci-dry-run").code == 0
        site.write(
            {
                "models/tested.sql": "select id from {{ ref('two') }}",
                "seeds/rates.yml": typed % ("float", "varchar", "float"),
                "docks.csv": "id,slots\n1,5.5\n",
                "tests/sums.sql": "{{ config(fail_calc='sum(nope)') }} select id from {{ ref('one') }}",
                "tests/ends.sql": "select id from {{ ref('two') }} where id < 0;",
            }
        )
        changes = json.loads(site.run(*ASK, "--compile", "--format=json").stdout)["changes"]
        assert {each["table"]["node"] for each in changes if each["breaking"]} == {
            "model.shop.tested",
            "test.shop.sums",
            "test.shop.ends",
        }
        assert [(each["column"], each["after"]) for each in changes if each["change"] == "retyped"] == [
            ("slots", "DOUBLE")
        ]
        site.run("run", "-t", "ci", "--oci-dry-run")
        assert "ERROR=3" in site.run("test", "-t", "ci", "--oci-dry-run").stdout
        said = site.call(*ASK).stdout
        assert "sums: its query failed in this build" in said
        assert "docks.slots retyped (BIGINT -> DOUBLE)" in said
