"""What dbt-oracle's materializations do to a kept table. The verdicts are read from its macros, with no server."""

import pytest

from dbt_oci_lineage.answers.gate.kept import KeptTable
from dbt_oci_lineage.answers.gate.warehouse import with_length_units
from dbt_oci_lineage.answers.graph.model import Column, Definition, Graph, Table
from dbt_oci_lineage.events.project import Keeping, ProjectNode

ID = Column("ID", "NUMBER")
NOTE = Column("NOTE", "VARCHAR2(20)")
PREDICATE = frozenset({"dbt_internal_dest", "note"})


def kept(kind, old, keys=None, *, knows_true=False, **config):
    definition = Definition("shop", "prod", "oracle", None, None, None, {})
    table = Table("t", "A.T", "t", kind, "oracle://db", columns=old, has_schema=True, definition=definition)
    node = ProjectNode(
        "t", materialized=kind, key_columns={"unique_key": ("id",)} | (keys or {}), keeping=Keeping(**config)
    )
    return KeptTable.of("t", Graph({"t": table}), node, ProjectNode("t"), knows_true=knows_true)


@pytest.mark.parametrize(
    ("old", "new", "fails"),
    [
        ("VARCHAR2(20)", "VARCHAR2(40)", False),
        ("VARCHAR2(20 CHAR)", "VARCHAR2(10 CHAR)", False),
        ("VARCHAR2(20 CHAR)", "VARCHAR2(40 CHAR)", True),
        ("VARCHAR2(20)", "VARCHAR2(20 CHAR)", True),
        ("NVARCHAR2(20)", "NVARCHAR2(40)", True),
        ("CHAR(2)", "CHAR(3)", True),
    ],
)
def test_under_fail_only_text_in_bytes_may_get_longer(old, new, fails):
    table = kept("incremental", (ID, Column("NOTE", old)), on_schema_change="fail")
    assert bool(list(table.faults((ID, Column("NOTE", new))))) == fails


def test_a_widened_column_ends_up_last():
    table = kept("incremental", (NOTE, ID))
    assert [column.name for column in table.next_columns((Column("NOTE", "VARCHAR2(40)"), ID))] == ["ID", "NOTE"]


@pytest.mark.parametrize(
    ("more", "fails"),
    [
        ({"strategy": "timestamp"}, False),
        ({"strategy": "timestamp", "hard_deletes": "new_record"}, True),
        ({"strategy": "check", "keys": {"check_cols": ("note",)}}, True),
        ({"strategy": "check", "checks_all_columns": True}, True),
        ({"strategy": "check", "checks_all_columns": True, "knows_true": True}, False),
    ],
)
def test_a_snapshot_gains_a_column(more, fails):
    faults = list(kept("snapshot", (ID,), **more).faults((ID, NOTE)))
    assert [(fault.column, fault.needs_full_refresh) for fault in faults] == [("note", False)] * fails


@pytest.mark.parametrize(
    ("more", "fails"),
    [
        ({}, True),
        ({"merge_exclude_columns": frozenset({"note"})}, False),
        ({"keys": {"unique_key": ("note",)}}, False),
        ({"strategy": "delete+insert"}, False),
    ],
)
def test_a_new_predicate_may_not_name_a_column_that_the_merge_updates(more, fails):
    faults = kept("incremental", (ID, NOTE), predicate_words=PREDICATE, **more).faults((ID, NOTE))
    assert ["ORA-38104" in fault.reason for fault in faults] == [True] * fails


def test_a_materialized_view_follows_on_configuration_change():
    assert kept("materialized_view", (ID,), on_configuration_change="apply") is None
    for choice, said in (("continue", "keeps its old query"), ("fail", "fails")):
        (fault,) = kept("materialized_view", (ID,), on_configuration_change=choice).faults((ID, NOTE))
        assert said in fault.reason


@pytest.mark.parametrize(
    ("sql", "known", "expected"),
    [
        ("select cast(a as varchar2(20 char)) as note", "VARCHAR2(20)", "VARCHAR2(20 CHAR)"),
        ("select cast(a as varchar2(20)) note", "VARCHAR2(20 CHAR)", "VARCHAR2(20)"),
        ("select note", "VARCHAR2(20 CHAR)", "VARCHAR2(20 CHAR)"),
    ],
)
def test_the_unit_of_a_length_comes_from_a_cast_or_a_namesake(sql, known, expected):
    assert with_length_units((NOTE,), sql, [Column("NOTE", known)]) == (Column("NOTE", expected),)
