"""E-Business Suite under an IAM login, through the real dbt-oracle. The session's schema is not the profile's user."""

import pytest
from support.events import assert_valid, assertions, inputs, origins, schema, writers
from support.oracle import STAND_IN_DBT
from support.oracle_driver import NUMBER, USER, Database
from support.site import Site

TARGET = "type: oracle, host: localhost, port: 1521, service: ebs, user: jane, password: hunter2hunter2"
FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nquoting: {identifier: true}",
    "profiles.yml": f"shop: {{target: dev, outputs: {{dev: {{{TARGET}, database: orcl, schema: analytics}}}}}}",
    "oracle-dbt": STAND_IN_DBT,
    "models/sources.yml": """
        sources:
          - name: apps
            tables: [{name: bills, columns: [{name: total, data_tests: [not_null], config: {tags: [money]}}]}]
        """,
    "models/BILLED.sql": "select * from {{ source('apps', 'bills') }}",
    "models/OWN_NOTES.sql": "select * from notes",
    "models/HR_NOTES.sql": """
        {{ config(
            materialized='table',
            pre_hook="alter session set current_schema = hr",
            post_hook="alter session set current_schema = analytics",
        ) }}
        select * from notes
        """,
}

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("estate")]


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("estate")) as site:
        site.add_project(FILES)
        database = Database(site.project / "oracle.duckdb")
        database.duckdb.execute("""
            create schema APPS; create table APPS.BILLS as select 1 as ID, 5 as TOTAL;
            create schema HR; create table HR.NOTES as select 1 as THEIRS; create table NOTES as select 1 as MINE
            """)
        database.synonym("APPS", "BILLS", "AP", "BILLS#")
        database.editioning_view("AP", "BILLS#", "BILLS", ID="ID", TOTAL="TOTAL#1")
        database.describe("AP", "BILLS", ID=NUMBER, TOTAL=NUMBER, **{"TOTAL#1": NUMBER})
        database.describe("HR", "NOTES", THEIRS=NUMBER)
        database.describe("JANE", "NOTES", DECOY=NUMBER)
        database.duckdb.close()
        done = site.run("build", "--oci-dbt", "./oracle-dbt", "--threads", "1")
        assert done.code == 0, done.stdout + done.stderr
        assert_valid(done.events)
        yield done.received


def test_a_source_is_the_table_behind_its_editioning_view(events):
    billed = writers(events)["BILLED"]
    (table,) = billed["inputs"]
    assert table["name"] == "ebs.AP.BILLS"
    assert [name for name, _ in schema(table)] == ["ID", "TOTAL", "TOTAL#1"]
    assert origins(billed) == {"ID": ["BILLS.ID"], "TOTAL": ["BILLS.TOTAL#1"]}
    assert [tag["field"] for tag in table["facets"]["tags"]["tags"]] == ["TOTAL#1"]
    assert list(assertions(events)) == [("BILLS", "not_null", "TOTAL#1")]


def test_a_bare_name_is_in_the_sessions_schema(events):
    assert inputs(writers(events)["OWN_NOTES"]) == [f"ebs.{USER}.NOTES"]
    assert origins(writers(events)["OWN_NOTES"]) == {"MINE": ["NOTES.MINE"]}


def test_a_pre_hook_changes_that_schema_and_a_post_hook_comes_too_late(events):
    assert inputs(writers(events)["HR_NOTES"]) == ["ebs.HR.NOTES"]
    assert origins(writers(events)["HR_NOTES"]) == {"THEIRS": ["NOTES.THEIRS"]}
