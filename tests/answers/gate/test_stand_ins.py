import pytest

from dbt_oci_lineage.answers.gate.stand_ins import with_stand_ins


def replaced(sql, dialect="postgres"):
    return with_stand_ins(sql, dialect, lambda parts: "S" if [p.lower() for p in parts[-2:]] == ["raw", "t"] else None)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ('select 1 from "db"."raw"."t"', 'select 1 from (S) "t"'),
        ("select 1 from raw.t x join raw.t as y on true", "select 1 from (S) x join (S) as y on true"),
        ('select 1 from a, raw.t "x" where 1 = 1', 'select 1 from a, (S) "x" where 1 = 1'),
        ("select 1 from (raw.t left join b using (k))", "select 1 from ((S) t left join b using (k))"),
        ("select db.raw.t.a, raw.t.* from db.raw.t group by 1", "select t.a, t.* from (S) t group by 1"),
        ("select (select 1 from raw.t), raw.t from raw", "select (select 1 from (S) t), raw.t from raw"),
        ("select 1 from a join b on f(a, raw.t), raw.t", "select 1 from a join b on f(a, raw.t), (S) t"),
        ("select 'from raw.t' from raw.tt -- from raw.t", "select 'from raw.t' from raw.tt -- from raw.t"),
    ],
)
def test_a_stand_in_takes_the_place_of_a_table_and_of_nothing_else(sql, expected):
    assert replaced(sql) == expected


def test_other_warehouses_names():
    assert replaced("select 1 from `p.raw.t`", "bigquery") == "select 1 from (S) `t`"
    assert replaced("select 1 from RAW.T@far", "oracle") == "select 1 from RAW.T@far"
