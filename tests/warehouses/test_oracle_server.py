"""dbt-oci on an Oracle database. `make oracle` runs these on a server, and `make test` on the stand-in."""

import json

import oracledb
import pytest
from support.events import assert_valid, origins, schema, writers
from support.oracle import IS_REAL, Oracle
from support.site import Site

from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer.describing import _oracle_type

pytestmark = [pytest.mark.slow, pytest.mark.oracle, pytest.mark.xdist_group("oracle")]

ORDERS, TABLE = "{{ source('app', 'orders') }}", "{{ config(materialized='table') }} "
COLUMNS = {
    "ID": "NUMBER(10,0)",
    "QTY": "NUMBER(*,0)",
    "CODE": "VARCHAR2(10)",
    "LABEL": "VARCHAR2(20 CHAR)",
    "SEEN": "TIMESTAMP(0)",
}
NUMBERS = "{% for c in adapter.get_columns_in_relation(ref('staged')) if c.is_numeric() %}{{ c.name }}, {% endfor %}"
LOGS = (
    "{{ config(materialized='table', post_hook='insert into {{ this.schema }}.audit_log select id from {{ this }}') }}"
)
BEFORE = {
    "seeds/people.csv": "id,name\n1,Ann\n",
    "seeds/people.yml": "seeds: [{name: people, config: {column_types: {name: varchar2(16 char)}}}]",
    "models/staged.sql": f"select * from {ORDERS}",
    "models/logged.sql": LOGS + " select id, code from {{ ref('staged') }}",
    "models/padded.sql": f"select id, null as spare from {ORDERS}",
    "models/numbers.sql": f"select {NUMBERS} code from {{{{ ref('staged') }}}}",
    "models/quantities.sql": "select qty from {{ ref('numbers') }}",
    "models/memo_ids.sql": "select id from {{ source('app', 'memos') }}",
}
# Each is a new or edited model of one pull request. Production's real build says which of them fail.
EDITS = {
    "staged": f"select o.*, 1 as one from {ORDERS} o",
    "memo_ids": BEFORE["models/memo_ids.sql"] + " where id > 0",
    "keyed": TABLE + f"select {{{{ source('app', 'orders').schema }}}}.ids.nextval as pk, id from {ORDERS}",
    "keyed_view": f"select {{{{ source('app', 'orders').schema }}}}.ids.nextval as pk, id from {ORDERS}",
    "over_padded": TABLE + "select id from {{ ref('padded') }}",
    "copy_of_padded": TABLE + "select * from {{ ref('padded') }}",
    "null_table": TABLE + f"select id, null as later from {ORDERS}",
    "null_view": f"select id, '' as later from {ORDERS}",
    "unnamed": f"select code, count(*) from {ORDERS} group by code",
    "unnamed_null": f"select id, null from {ORDERS}",
    "named_by_oracle": f"with c as (select id, qty + 1 from {ORDERS}) select * from c",
    "like_long": "select id as old from {{ source('app', 'memos') }}",
    "misspelt": "select s.nope from {{ ref('logged') }} s",
    "ungrouped": f"select code, sum(qty) as total from {ORDERS}",
}
ASK = ("impact", "--baseline", "prod/openlineage.jsonl", "--compile", "--format=json")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("oracle")) as site, Oracle(site) as oracle:
        oracle.sql(
            f"create table {{app}}.orders ({', '.join(map(' '.join, COLUMNS.items()))})",
            "insert into {app}.orders (id, qty, code) values (1, 2, 'a')",
            "create table {app}.memos (id number(10), body nclob, old long)",
            "create sequence {app}.ids",
            "create table {prod}.audit_log (n number)",
            *(f"grant select on {{app}}.{name} to {{prod}}, {{ci}}" for name in ("orders", "memos", "ids")),
        )
        sources = [{"name": "app", "schema": oracle.schemas["app"], "tables": [{"name": "orders"}, {"name": "memos"}]}]
        site.add_project(
            BEFORE | {"profiles.yml": oracle.profile(), "models/app.yml": json.dumps({"sources": sources})}
        )
        site.oracle, site.build = oracle, site.run("build", "-t", "prod", "--target-path=prod")
        assert site.build.code == 0, site.build.stdout + site.build.stderr
        site.synced = site.run("sync", "-t", "prod")
        yield site


def names(entries):
    return {each.get("table", each)["node"].rpartition(".")[2] for each in entries}


def test_a_build_has_exact_types_and_its_hooks(shop):
    assert_valid(shop.build.received)
    built = writers(shop.build.received)
    assert schema(built["STAGED"]["outputs"][0]) == list(COLUMNS.items())
    assert origins(built["STAGED"]) == {name: [f"ORDERS.{name}"] for name in COLUMNS}
    assert dict(schema(built["PEOPLE"]["outputs"][0]))["NAME"] == "VARCHAR2(16 CHAR)"
    assert origins(built["AUDIT_LOG"]) == {"N": ["LOGGED.ID"]}
    assert shop.oracle.sql("select count(*) from {prod}.audit_log") == [(1,)]


def test_sync_gives_the_same_columns(shop):
    built, synced = writers(shop.build.received), writers(shop.synced.events)
    assert set(synced) == set(built) - {"AUDIT_LOG"}
    assert all(schema(event["outputs"][0]) == schema(built[name]["outputs"][0]) for name, event in synced.items())


def test_the_gate_fails_what_the_build_fails(shop):
    shop.write({f"models/{name}.sql": sql for name, sql in EDITS.items()} | {"seeds/people.csv": "id,name\n2,Bo\n"})
    unknown = {"by_function": f"select to_euros(qty) as euros from {ORDERS}", "of_long": "select old from MEMOS"}
    unknown["of_long"] = unknown["of_long"].replace("MEMOS", "{{ source('app', 'memos') }}")
    shop.write({f"models/{name}.sql": sql for name, sql in unknown.items()})
    answer = json.loads(shop.run(*ASK).stdout)
    shop.run("build", "-t", "prod", "--oci-dry-run", "--exclude", *unknown)
    results = json.loads((shop.project / "target/run_results.json").read_text())["results"]
    failed = {each["unique_id"].rpartition(".")[2] for each in results if each["status"] == "error"}
    assert failed == {"keyed_view", "copy_of_padded", "null_table", "unnamed", "unnamed_null", "misspelt", "ungrouped"}
    assert names(each for each in answer["changes"] if each["change"] == "invalid") == failed
    assert names(each for each in answer["changes"] if each["breaking"]) == failed | {"logged"}  # which lacks `nope`
    assert names(answer["not_compared"]) == set(unknown)
    assert not [each for each in answer["changes"] if each["change"] == "retyped"]
    assert answer["blind_spots"] == []


def test_a_seed_value_that_may_be_too_long_is_not_passed(shop):
    shop.write({"seeds/people.csv": f"id,name\n1,{'a' * 21}\n"})
    assert "a value of NAME has 21 bytes, and its type is VARCHAR2(16 CHAR)" in shop.run(*ASK).stdout


@pytest.mark.skipif(IS_REAL, reason="Only the stand-in can be made to lose sizes")
def test_a_server_that_loses_sizes_is_not_trusted_with_them(shop):
    shop.write({"models/staged.sql": f"select id, qty, cast(code as varchar2(5)) as code, label, seen from {ORDERS}"})
    answer = json.loads(shop.run(*ASK, env={"ORACLE_STAND_IN_LOSES_SIZES": "1"}).stdout)
    assert not [each for each in answer["changes"] if each["change"] == "retyped"]
    assert "does not describe a stand-in of" in answer["blind_spots"][0]


def described(shop, sql):
    with shop.oracle.cursor() as cursor:
        cursor.execute(sql.format_map(shop.oracle.schemas))
        return [_oracle_type(*column[1:6]) for column in cursor.description]


@pytest.mark.parametrize("kind", ["VARCHAR2(20)", "NUMBER(10,2)", "TIMESTAMP(0)", "RAW(16)"])
def test_a_description_keeps_a_stand_ins_size(shop, kind):
    assert described(shop, f"select * from (select cast(null as {kind}) as c from dual) where 1 = 0") == [kind]


@pytest.mark.parametrize("kind", ["NUMBER(*,0)", "JSON", "XMLTYPE", "SDO_GEOMETRY", "VECTOR(3,FLOAT32,DENSE)"])
def test_a_type_is_described_or_refused_with_an_error_of_oracles(shop, kind, record_property):
    # The gate copes with either, so this records the server's answer in the report.
    try:
        (answer,) = described(shop, f"select cast(null as {kind}) as c from dual")
    except oracledb.DatabaseError as error:
        answer = str(error)
    record_property(kind, answer)
    assert answer.startswith(("ORA-", "OBJECT", kind.partition("(")[0]))


@pytest.mark.skipif(not IS_REAL, reason="The stand-in has neither json_table nor dbms_lob")
def test_an_empty_clob_serves_as_a_clob_column(shop):
    table = (
        "(select empty_clob() as doc from dual where 1 = 0) t, json_table(t.doc, '$' columns (a number path '$.a')) j"
    )
    assert described(shop, f"select j.a, dbms_lob.getlength(t.doc) as n from {table}") == ["NUMBER", "NUMBER"]


def test_an_expression_over_a_stand_in_is_as_long_as_in_a_table(shop):
    values = "substr(code, 1, 4) as a, code || 'x' as b, case when id > 0 then code else 'none' end as c"
    stand_in = "(select cast(null as varchar2(10)) as code, cast(null as number(10)) as id from dual)"
    shop.oracle.sql(f"create table {{ci}}.lengths as select {values} from {{app}}.orders")
    assert described(shop, f"select {values} from {stand_in}") == described(shop, "select * from {ci}.lengths")
