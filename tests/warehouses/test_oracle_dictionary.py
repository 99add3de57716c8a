"""The real dbt-oracle, with only the driver replaced."""

import json
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest
from dbt.adapters.oracle import OracleAdapter
from dbt.adapters.oracle.keyword_catalog import KEYWORDS
from support.adapters import FakeAdapter, look_up
from support.events import assert_valid, assertions, inputs, origins, schema, writers
from support.oracle import STAND_IN_DBT
from support.oracle_driver import NUMBER, USER, Database
from support.site import Site

from dbt_oci_lineage.warehouses import oracle

TARGET = "type: oracle, host: localhost, port: 1521, service: sales, user: analytics, password: hunter2hunter2"
FILES = {
    "profiles.yml": f"shop: {{target: dev, outputs: {{dev: {{{TARGET}, database: orcl, schema: analytics}}}}}}",
    "oracle-dbt": STAND_IN_DBT,
    "seeds/rates.csv": "code,rate,language\nEUR,2,fr\n",
    "models/sources.yml": """
        sources: [{name: app, tables: [{name: purchases}]}]
        models: [{name: priced, columns: [{name: id, data_tests: [not_null]}]}]
        """,
    "models/staged.sql": "select p.*, label from {{ source('app', 'purchases') }} p cross join notes",
    "models/priced.sql": """
        {{ config(materialized='incremental', post_hook='insert into audit_log (n) select max(id) from {{ this }}') }}
        select id, total * rate as euros, changed from {{ ref('staged') }} cross join {{ ref('rates') }}
        """,
    "snapshots/history.sql": """
        {% snapshot history %}
        {{ config(target_schema='analytics', unique_key='id', strategy='timestamp', updated_at='changed') }}
        select id, changed from {{ ref('priced') }}
        {% endsnapshot %}
        """,
}
ORDERS = [("ID", "NUMBER(10,0)"), ("TOTAL", "NUMBER"), ("CHANGED", "TIMESTAMP(6)")]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("dictionary")) as site:
        site.add_project(FILES)
        database = Database(site.project / "oracle.duckdb")
        # What the two synonyms lead to, under their own names.
        database.duckdb.execute("""
            create schema APP; create table APP.PURCHASES as select 1 as ID, 5 as TOTAL, timestamp '2026-01-01' CHANGED;
            create table main.NOTES as select 'a' as LABEL; create table AUDIT_LOG (N int)
            """)
        changed = {"data_type": "TIMESTAMP(6)", "data_length": 11, "data_scale": 6}
        database.describe(
            "ERP", "ORDERS", ID=NUMBER | {"data_precision": 10, "data_scale": 0}, TOTAL=NUMBER, CHANGED=changed
        )
        database.describe("ERP", "Orders", DECOY=NUMBER)
        database.describe("HR", "MEMOS", LABEL=text("VARCHAR2", 20, "C"))
        database.synonym("APP", "PURCHASES", "ERP", "ORDERS")
        database.synonym("PUBLIC", "NOTES", "HR", "MEMOS")
        database.duckdb.close()
        site.build = run(site, "build")
        yield site


def run(site, *args):
    done = site.run(*args, "--oci-dbt", "./oracle-dbt")
    assert done.code == 0, done.stdout + done.stderr
    assert "did not list" not in done.stderr
    assert_valid(done.events)
    return done


def text(name, length, semantics):
    return {"data_type": name, "data_length": length * 4, "char_length": length, "char_used": semantics}


def row_count(event):
    return event["outputs"][0].get("outputFacets", {}).get("outputStatistics", {}).get("rowCount")


@pytest.mark.slow
@pytest.mark.xdist_group("dictionary")
class TestThroughTheAdapter:
    def test_a_view_reads_the_tables_behind_its_synonyms(self, shop):
        staged = writers(shop.build.received)["STAGED"]
        assert {table["name"]: schema(table) for table in staged["inputs"]} == {
            "sales.ERP.ORDERS": ORDERS,
            "sales.HR.MEMOS": [("LABEL", "VARCHAR2(20 CHAR)")],
        }
        assert origins(staged) == {name: [f"ORDERS.{name}"] for name, _ in ORDERS} | {"LABEL": ["MEMOS.LABEL"]}

    def test_a_seed_a_snapshot_and_a_test(self, shop):
        built = writers(shop.build.received)
        columns = [("CODE", "VARCHAR2(4000)"), ("RATE", "NUMBER"), ("language", "VARCHAR2(4000)")]
        assert schema(built["RATES"]["outputs"][0]) == columns
        assert row_count(built["RATES"]) == 1
        assert schema(built["HISTORY"]["outputs"][0])[-1] == ("DBT_VALID_TO", "TIMESTAMP(6)")
        assert origins(built["HISTORY"])["DBT_VALID_FROM"] == ["PRICED.CHANGED"]
        assert row_count(built["HISTORY"]) == 1
        assert [verdict["success"] for verdict in assertions(shop.build.received).values()] == [True]

    def test_a_hook(self, shop):
        assert origins(writers(shop.build.received)["AUDIT_LOG"]) == {"N": ["PRICED.ID"]}

    def test_the_last_login_makes_a_query_an_owner_and_none_a_table(self, shop):
        statements = json.loads((shop.project / "statements.json").read_text())
        ours = statements[len(statements) - statements[::-1].index("login") :]
        assert not any("all_synonyms" in each for each in statements[: -len(ours)])
        # Declared: the columns of APP, ANALYTICS and ERP, APP's synonyms, and ERP's editioning views.
        # Bare: the session, the columns of ANALYTICS and HR, two owners' synonyms, and HR's editioning views.
        assert len(ours) == 11

    def test_an_incremental_run_has_no_false_row_count(self, shop, site):
        priced = writers(run(site.copy(shop), "run", "-s", "priced").received)["PRICED"]
        results = json.loads((site.project / "target/run_results.json").read_text())["results"]
        assert results[0]["adapter_response"]["rows_affected"] == 0
        assert site.sql("select count(*) from analytics.priced") == [(2,)]
        assert row_count(priced) is None
        assert origins(priced)["EUROS"] == ["RATES.RATE", "STAGED.TOTAL"]

    def test_the_gate_describes_each_model_over_stand_ins_and_sends_only_queries(self, shop, site):
        site.copy(shop).write(
            {
                "models/staged.sql": FILES["models/staged.sql"].replace("label", "label, 1 as wheels"),
                "models/sums.sql": "with s as (select * from {{ ref('staged') }}) select wheels, sum(total) t from s",
            }
        )
        asked = run(site, "impact", "--compile", "--baseline", shop.events_file, "--format=json")
        answer = json.loads(asked.stdout)
        changes = [(each["table"]["node"], each["column"], each["change"], each["after"]) for each in answer["changes"]]
        assert changes == [
            ("model.shop.staged", "WHEELS", "added", "NUMBER"),
            ("model.shop.sums", None, "invalid", None),
        ]
        assert answer["not_compared"] == []
        statements = json.loads((site.project / "statements.json").read_text())
        assert any('cast(null as NUMBER) as "WHEELS"' in each and "from dual" in each for each in statements)
        assert {each.split()[0].lower() for each in statements} <= {"login", "select", "with"}

    def test_sync_says_what_the_build_said(self, shop, site):
        def facts(events):
            tables = {name: event for name, event in writers(events).items() if name != "AUDIT_LOG"}
            return {name: (inputs(e), schema(e["outputs"][0]), origins(e)) for name, e in tables.items()}

        assert facts(run(site.copy(shop), "sync").received) == facts(shop.build.received)


@pytest.fixture
def database():
    return Database()


def asked(database, *names, are_declared=True):
    adapter = FakeAdapter("oracle", relation_class=OracleAdapter.Relation, connect=database.connect)
    return look_up(adapter, *(f".{name}" for name in names), are_declared=are_declared)


def test_types_are_as_ddl_writes_them(database):
    types = {
        "NUMBER": NUMBER,
        "NUMBER(10,2)": NUMBER | {"data_precision": 10, "data_scale": 2},
        "NUMBER(*,0)": NUMBER | {"data_scale": 0},
        "NUMBER(5,-2)": NUMBER | {"data_precision": 5, "data_scale": -2},
        "FLOAT(126)": {"data_type": "FLOAT", "data_length": 22, "data_precision": 126},
        "VARCHAR2(20)": text("VARCHAR2", 20, "B"),
        "CHAR(2 CHAR)": text("CHAR", 2, "C"),
        "NVARCHAR2(20)": text("NVARCHAR2", 20, "C"),
        "RAW(16)": {"data_type": "RAW", "data_length": 16},
        "CLOB": {"data_type": "CLOB", "data_length": 4000},
        "INTERVAL DAY(2) TO SECOND(6)": NUMBER | {"data_type": "INTERVAL DAY(2) TO SECOND(6)", "data_scale": 6},
        "XMLTYPE": {"data_type": "XMLTYPE", "data_type_owner": "PUBLIC", "data_length": 2000},
        "REF HR.PERSON": {"data_type": "PERSON", "data_type_owner": "HR", "data_type_mod": "REF", "data_length": 50},
    }
    database.describe("APP", "T", INVISIBLE=NUMBER | {"column_id": None}, **types)
    assert asked(database, "app.t").tables == {"APP.T": [(name, name) for name in types]}


def test_names_match_in_exact_case_and_stay_text(database):
    for table in ("ORDERS", "Orders", "it's"):
        database.describe("APP", table, **{f"of {table}": NUMBER})
    answer = asked(database, "app.orders", 'app."Orders"', 'app."orders"', 'app."it\'s"')
    assert answer.tables == {f"APP.{table}": [(f"of {table}", "NUMBER")] for table in ("ORDERS", "Orders", "it's")}


def test_synonyms_lead_to_the_real_table(database):
    database.describe("ERP", "REAL", ID=NUMBER)
    database.describe(USER, "OWN", ID=NUMBER)
    database.synonym(USER, "PRIVATE", "APP", "STEP")
    database.synonym("APP", "STEP", "ERP", "REAL")
    database.synonym(USER, "VIA_PUBLIC", USER, "SHARED")
    database.synonym(USER, "REMOTE", "HR", "EMP", "ERP.EXAMPLE.COM")
    database.synonym("PUBLIC", "FAR", None, "EMP", "ERP")
    for name in ("SHARED", "OWN"):
        database.synonym("PUBLIC", name, "ERP", "REAL")
    names = [f"analytics.{name}" for name in ("private", "via_public", "shared", "own", "remote", "far", "gone")]
    private = {
        "ANALYTICS.PRIVATE": "ERP.REAL",
        "ANALYTICS.VIA_PUBLIC": "ERP.REAL",
        "ANALYTICS.REMOTE": "HR.EMP@ERP.EXAMPLE.COM",
    }
    assert asked(database, *names).resolved == private  # a declared name has its schema, so it is never a public one
    answer = asked(database, *names, ".own", are_declared=False)
    assert answer.resolved == private | {
        "ANALYTICS.SHARED": "ERP.REAL",
        "ANALYTICS.FAR": "EMP@ERP",
        "ANALYTICS.GONE": None,
        "OWN": "ANALYTICS.OWN",
    }
    assert set(answer.tables) == {"ERP.REAL", "ANALYTICS.OWN"}


def test_a_vector_has_its_size_and_format(database):
    database.describe("APP", "T", V={"data_type": "VECTOR", "data_length": 8200, "vector_info": "VECTOR(3,FLOAT32)"})
    assert asked(database, "app.t").tables == {"APP.T": [("V", "VECTOR(3,FLOAT32)")]}


def test_an_editioning_view_leads_to_its_table_even_if_that_is_not_shown(database):
    database.synonym("APPS", "BILLS", "AP", "BILLS#")
    database.editioning_view("AP", "BILLS#", "BILLS", ID="ID", TOTAL="TOTAL#1")
    answer = asked(database, "apps.bills")
    assert answer.resolved == {"APPS.BILLS": "AP.BILLS"}
    assert answer.views == {"AP.BILLS": [("ID", "ID"), ("TOTAL", "TOTAL#1")]}
    assert answer.tables["AP.BILLS"] == [("ID", "NUMBER"), ("TOTAL#1", "NUMBER")]


def test_no_table_is_called_absent_on_a_doubt(database):
    database.synonym(USER, "PING", USER, "PONG")
    database.synonym(USER, "PONG", USER, "PING")
    database.synonym(USER, "DANGLING", "APP", "HIDDEN")
    names = "analytics.ping", "analytics.dangling", "hr.emp@erp", ".emp@erp", "other.hidden_synonym"
    answer = asked(database, *names, are_declared=False)
    assert answer.resolved == {}
    assert answer.tables == {}
    assert answer.error is None


def test_a_dictionary_that_cannot_be_read_is_reported_and_soon_left_alone(database):
    database.duckdb.execute("drop table sys.all_synonyms")
    database.describe("ERP", "LAST", ID=NUMBER)
    answer = asked(database, *(f"analytics.t{number}" for number in range(50)), "erp.last", are_declared=False)
    assert answer.tables == {"ERP.LAST": [("ID", "NUMBER")]}
    assert answer.resolved == {}
    assert database.log.count("login") == 12
    assert answer.error.startswith("ANALYTICS.T0 and 49 more: ")


@pytest.mark.parametrize(("tables", "owners", "queries"), [(1000, 3, 3), (1001, 1, 2)])
def test_many_tables_take_one_login_and_few_queries(database, tables, owners, queries):
    database.duckdb.execute(
        "insert into sys.described (owner, table_name, column_name, column_id, data_type, data_length)"
        f" select 'S' || n % {owners}, 'T' || n, 'ID', 1, 'DATE', 7 from range({tables}) numbers(n)"
    )
    answer = asked(database, *(f"s{number % owners}.t{number}" for number in range(tables)))
    assert len(answer.tables) == tables
    assert database.log.count("login") == 1
    assert len(database.log) == 1 + queries


def test_seed_headers_are_quoted_as_the_adapter_quotes_them():
    adapter = SimpleNamespace(is_valid_identifier=OracleAdapter.is_valid_identifier)
    # A missing comma in its list has joined two reserved words, which Oracle would refuse unquoted.
    keywords = KEYWORDS - {"ACCESSELSE"}
    assert set(oracle._KEYWORDS.split()) == keywords | {"ACCESS", "ELSE"}
    for header in (*map(str.lower, keywords), "id", "größe", "été", "a$#_1", "_a", "1st", "two words", "a-b"):
        assert oracle.needs_quotes(header) == OracleAdapter.should_identifier_be_quoted(adapter, header), header


@pytest.mark.slow
@pytest.mark.xdist_group("dictionary")
def test_a_type_from_catalog_json_is_no_evidence_of_a_change(shop, site):
    sql = "select cast(id as number(10,2)) as id from {{ ref('staged') }}"
    site.copy(shop).write({"models/sized.sql": sql})
    run(site, "run", "-s", "sized")
    metadata = json.loads((site.project / "target/run_results.json").read_text())["metadata"]
    metadata["generated_at"] = datetime.now(timezone.utc).isoformat()
    columns = {"ID": {"name": "ID", "index": 1, "type": "NUMBER"}}  # dbt-oracle's macro gives it no precision
    table = {"metadata": {"database": "ORCL", "schema": "ANALYTICS", "name": "SIZED"}, "columns": columns}
    site.write({"target/catalog.json": json.dumps({"metadata": metadata, "nodes": {"sized": table}})})
    site.events_file.unlink()
    sent = site.call("send-events", env={"DBT_OCI_STATE_DIR": site.root / "another machine"})
    assert schema(writers(sent.events)["SIZED"]["outputs"][0]) == [("ID", "NUMBER")]
    site.write({"models/sized.sql": sql + " where id > 0", "old.jsonl": site.events_file.read_text()})
    assert schema(writers(run(site, "run", "-s", "sized").events)["SIZED"]["outputs"][0]) == [("ID", "NUMBER(10,2)")]
    changes = json.loads(site.call("impact", "--baseline=old.jsonl", "--format=json").stdout)["changes"]
    assert [each["change"] for each in changes] == ["changed"]
