"""Which queries each adapter gets, and what an error costs. The adapters' answers are modelled on their sources."""

from types import SimpleNamespace

import pytest
from support.adapters import FakeAdapter, look_up

from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer import column_types

ID = [("id", "int")]


def column(dtype="int", name="id", **more):
    sizes = dict.fromkeys(("char_size", "numeric_precision", "numeric_scale"))
    return SimpleNamespace(name=name, dtype=dtype, **sizes | more)


def test_an_error_costs_only_its_relation():
    described = {"a": [column()], "b": RuntimeError("denied"), "c": [column()]}
    answer = look_up(FakeAdapter("other", RuntimeError("no catalog"), described), "db.s.a", "db.s.b", "db.s.c")
    assert answer.tables == {"db.s.a": ID, "db.s.c": ID}
    assert answer.error == "s.b: denied"
    assert answer.is_partial
    assert answer.caught == ["no catalog", "denied"]


@pytest.mark.parametrize("kind", ["other", "databricks", "redshift"])
def test_what_the_catalog_macro_omits_is_asked_for_singly(kind):
    adapter = FakeAdapter(kind, [("S", "A", "id", 1, "int")], {"b": [column()]})
    assert look_up(adapter, "db.s.a", "db.s.b").tables == {"db.s.a": ID, "db.s.b": ID}
    assert adapter.calls == ["get_catalog_relations", "b"]


def test_bigquery_is_asked_only_what_is_free():
    struct = column(data_type="STRUCT<`is_new` BOOLEAN>")
    adapter = FakeAdapter("bigquery", described={"events_20260101": [struct]})
    answer = look_up(adapter, "db.s.events_20260101", "db.s.events_*", "db.s.gone", are_declared=False)
    assert answer.tables == {"db.s.events_20260101": [("id", "STRUCT<is_new BOOL>")]}
    assert answer.resolved == {"db.s.gone": None}
    assert adapter.calls == ["events_20260101", "events_*", "gone"]


def test_redshift_does_not_take_a_namesake_in_the_connected_database():
    adapter = FakeAdapter(
        "redshift", [("s", "a", "wrong", 1, "int")], {"a": [column(name="wrong")], "lake": [column()]}
    )
    assert look_up(adapter, "lake.s.a").tables == {"lake.s.a": ID}


@pytest.mark.parametrize(
    ("kind", "described", "written"),
    [
        ("snowflake", column("NUMBER", numeric_precision=38, numeric_scale=0), "NUMBER(38,0)"),
        ("snowflake", column("VARCHAR", char_size=20), "VARCHAR(20)"),
        ("sqlserver", column("nvarchar", char_size=-1), "nvarchar(max)"),
        ("sqlserver", column("int", char_size=4, numeric_precision=10, numeric_scale=0), "int"),
        ("sqlserver", column("decimal", char_size=9, numeric_precision=12, numeric_scale=2), "decimal(12,2)"),
        ("redshift", column("character varying", char_size=20), "character varying(20)"),
    ],
)
def test_types_keep_their_sizes(kind, described, written):
    assert list(look_up(FakeAdapter(kind, described={"a": [described]}), "db.s.a").tables.values()) == [
        [("id", written)]
    ]


def test_an_adapter_that_cannot_tell_absence_calls_no_table_absent():
    assert look_up(FakeAdapter("sqlserver"), "db.s.synonym", are_declared=False).resolved == {}


@pytest.mark.parametrize(("version", "reported"), [("1.9.0", 40), ("1.9.1", 20)])
def test_sql_servers_unicode_lengths_are_in_characters(tmp_path, monkeypatch, version, reported):
    (installed := tmp_path / f"dbt_sqlserver-{version}.dist-info").mkdir()
    (installed / "METADATA").write_text(f"Name: dbt-sqlserver\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(column_types, "_counts_bytes", column_types._counts_bytes.__wrapped__)
    described = {"a": [column("nvarchar", char_size=reported), column("varchar", "code", char_size=8)]}
    answer = look_up(FakeAdapter("sqlserver", described=described), "db.s.a")
    assert answer.tables == {"db.s.a": [("id", "nvarchar(20)"), ("code", "varchar(8)")]}
