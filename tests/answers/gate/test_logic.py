"""Two versions of one model's compiled SQL. The tables t(k, a, b) and u(k, x) are in `prod`, and in `ci` too."""

from datetime import datetime, timezone

import pytest

from dbt_oci_lineage.answers.gate.logic import ModelVersion, difference
from dbt_oci_lineage.answers.graph.model import Column, Definition, Table

BASE = "select t.k, a + 1 as v, x from prod.t join prod.u on t.k = u.k where b > 0 and x = 'a'"
STARTS = {"prod": datetime(2026, 3, 1, 2, tzinfo=timezone.utc), "ci": datetime(2026, 3, 4, 15, tzinfo=timezone.utc)}


def table(schema, name, columns, **more):
    columns = tuple(map(Column, columns))
    return Table(
        name, f"db.{schema}.{name}", name, namespace="db", columns=columns, has_schema=True, **{"kind": "table"} | more
    )


def changed(old, new, kind="table", words="", strategy=None, *, is_same_file=False):
    def model(schema, sql):
        definition = Definition(
            "shop",
            schema,
            "duckdb",
            "same" if is_same_file else sql,
            sql,
            None,
            {"strategy": strategy},
            "run-id",
            STARTS[schema],
        )
        own = table(schema, "m", "kvx", kind=kind, definition=definition, has_column_lineage=True)
        parents = [table(s, name, columns) for s in {"prod", schema} for name, columns in (("t", "kab"), ("u", "kx"))]
        return ModelVersion(own, parents, frozenset(["prod", "ci"]))

    changes = difference(model("prod", old), model("ci", new), frozenset(words.split()))
    return " ".join([*sorted(changes.columns), *["rows"] * changes.rows])


@pytest.mark.parametrize(
    "sql",
    [
        BASE.replace("prod.t", '"db"."ci"."t"'),
        "-- tidied\nSELECT T.K,\n  (A + 1) AS V, /* why */ X"
        " FROM ci.t INNER JOIN ci.u ON u.k = t.k WHERE x = 'a' AND (b > 0) and 1 = 1",
        "select x, l.k, l.a + 1 v from ci.t l join ci.u r on l.k = r.k where l.b > 0 and r.x = 'a' order by 1",
        "with one as (select * from ci.t), two as (select k as id, x from ci.u), unused as (select 1),"
        " final as (select k, a + 1 as v, x from one join two on k = id where b > 0 and x = 'a') select * from final",
        BASE.replace("prod.t", "(select * from db.ci.t where false limit 0) t").replace(
            "prod.u", "(select * from db.ci.u where false limit 0) _dbt_limit_subq_u"
        ),
    ],
)
def test_what_is_no_change(sql):
    assert changed(BASE, sql) == ""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("a + 1", "a + 2", "v"),
        ("a + 1", "b + 1", "v"),
        ("select t.k", "select u.k", "k"),
        ("'a'", "'A'", "rows"),
        ("b > 0", "b >= 0", "rows"),
        (" join", " left join", "rows"),
        ("t.k = u.k", "t.a = u.k", "rows"),
        ("select", "select distinct", "rows"),
        ("'a'", "'a' limit 5", "rows"),
        ("'a'", "'a' qualify row_number() over (order by a) = 1", "rows"),
        ("prod.u", "(select k, upper(x) as x from prod.u) u", "x rows"),
        ("prod.u", "other.u", "x rows"),
    ],
)
def test_what_is_a_change(old, new, expected):
    assert changed(BASE, BASE.replace(old, new)) == expected


@pytest.mark.parametrize(
    ("sql", "old", "new", "expected"),
    [
        ("select l.k, l.a as v from prod.t l join prod.t r on l.k = r.b", "l.a", "r.a", "v"),
        ("select k, sum(a) as v from prod.t group by 1", "by 1", "by k", ""),
        ("select k, sum(a) as v from prod.t group by k", "by k", "by k, b", "rows"),
        ("select k, a as v from prod.t union all select k, x from prod.u", "k, x", "k, -x", "v"),
        ("select k, a as v from prod.t union all select k, x from prod.u", "union all", "union", "rows"),
        ("select distinct k, a as v from prod.t", "a as", "b as", "v rows"),
        ("select k, (select max(x) from prod.u where u.k = t.k) as v from prod.t", "= t.k", "= t.a", "v"),
        ("select k, sum(a) over w as v from prod.t window w as (order by k)", "by k", "by k desc", "v"),
        ("select k, sum(a) over (order by k) as v from prod.t", "by k", "by k desc", "v"),
        ("select k, f(a) as v from prod.t", "f(", "F(", ""),
        ("select k from __dbt__cte__e", "__dbt__cte__e", "(select * from __dbt__cte__e where false limit 0)", ""),
        ("select k, f(a) as v from prod.t", "f(", "g(", "v"),
        ("select k, a::decimal(9, 2) as v from prod.t", "2)", "1)", "v"),
        ("select k, a.one as v from prod.t", "one", "two", "v"),
        ("select * from (select k, a as v from prod.t order by a) where rownum < 3", "by a", "by k", "rows"),
        ("select k, a as v from prod.t order by a nulls last limit 3", "last", "first", "rows"),
        ("select k, v from prod.t, unnest(a) as z(v)", "(a)", "(b)", "v rows"),
        (
            "select k, 'prod' as v, '2026-01-01 02:00:00.123456+00:00' as x from prod.t",
            "prod' as v, '2026-01-01",
            "ci' as v, '2026-03-04",
            "",
        ),
        ("select k, date '2026-01-01' as v from prod.t", "01-01", "03-04", "v"),
        ("select a nonsense that ( cannot parse", "nonsense", "NONSENSE -- still\n", ""),
        ("select a nonsense that ( cannot parse", "nonsense", "other", "rows"),
    ],
)
def test_other_forms(sql, old, new, expected):
    assert changed(sql, sql.replace(old, new)) == expected


AFRESH = "select k, a as v from ci.t"


@pytest.mark.parametrize(
    ("sql", "more"),
    [
        ("select k, a as v from prod.t where k > (select max(k) from prod.m)", {}),
        ("with z as (select max(k) as n from prod.m) select k, a as v from prod.t where k > (select n from z)", {}),
        ("select k, a as v from prod.t where b >= current_date - 3", {"words": "where b current_date"}),
        ("select k, a as v from prod.t where b >= '2026-01-01'", {"is_same_file": True}),
        ("select t.k, a as v from prod.t left join prod.m on t.k = m.k where m.k is null", {"is_same_file": True}),
        (
            "select k, a as v from (select * from prod.t where b >= '2026-01-01' and b < '2026-01-02')",
            {"strategy": "microbatch"},
        ),
    ],
)
def test_an_incremental_model_built_afresh_is_no_change(sql, more):
    assert changed(sql, AFRESH, "incremental", **more) == ""


def test_an_incremental_model_can_still_change():
    old = "select k, a as v from prod.t where a > 0 and b >= current_date - 3"
    assert changed(old, AFRESH.replace("a as", "-a as"), "incremental", words="b") == "v rows"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("'2026-03-01'", "'2026-03-04'", ""),
        ("'2026-02-22'", "'2026-02-25'", ""),
        ("20260301", "20260304", ""),
        ("'2026-03-01 02:00:00'", "'2026-03-04 15:00:01'", ""),
        ("1772330400", "1772636400", ""),
        ("'2020-01-01'", "'2026-03-04'", "rows"),
        ("'2020-01-01'", "'2020-01-02'", "rows"),
        ("10000000", "20000000", "rows"),
        ("'11111111-1111-4111-8111-111111111111'", "'22222222-2222-4222-8222-222222222222'", "rows"),
    ],
)
def test_in_an_unedited_file_only_a_date_that_moves_with_the_run_is_no_change(old, new, expected):
    assert changed(f"{BASE} and b > {old}", f"{BASE} and b > {new}", is_same_file=True) == expected


def test_a_tables_name_in_a_string_is_no_change():
    assert changed('select k, \'"db"."prod"."t"\' as v from prod.t', 'select k, \'"db"."ci"."t"\' as v from ci.t') == ""
