import pytest

from dbt_oci_lineage.answers.gate.stand_ins import with_stand_ins, without_sequences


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


@pytest.mark.parametrize(
    "clause",
    [
        "start with a = 1 connect by prior a = b",
        "order siblings by a",
        "versions between scn 1 and 2",
        "subpartition (p)",
    ],
)
def test_a_clause_of_oracles_is_no_alias(clause):
    assert (
        with_stand_ins(f"select a from hr.emp {clause}", "oracle", lambda _: "q") == f"select a from (q) emp {clause}"
    )


@pytest.mark.parametrize(
    ("sql", "described"),
    [
        ("select hr.ids.nextval, to_char(ids.nextval) as t from e", "select N as nextval, to_char(N) as t from e"),
        (
            "with c as (select 1 as a from e) select ids.nextval pk from c",
            "with c as (select 1 as a from e) select N pk from c",
        ),
        ("(select ids.nextval as pk from e)", "(select N as pk from e)"),
        ("with c as (select 1) (select ids.nextval from c)", "with c as (select 1) (select N as nextval from c)"),
        ('select "IDS"."NEXTVAL" pk from e', "select N pk from e"),
        ("select * from (select ids.nextval from e)", None),
        ("select (select ids.nextval from e) as pk from f", None),
        ("select unique ids.nextval as pk from e", None),
        ("select ids.nextval as pk from e order by 1", None),
        ("select a from e where a = ids.nextval", None),
    ],
)
def test_a_sequence_is_replaced_only_where_a_table_may_have_one(sql, described):
    assert without_sequences(sql, "oracle").replace("cast(null as number)", "N") == (described or sql)
