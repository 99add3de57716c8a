"""Each file in cases/ holds one adapter's cases: SQL, then what each output column comes from.

`*` is the dataset-level list, `...` columns that cannot be listed, and `?` a column with no name. The tables t and u
are known, and any other is not. The expectations are model-labelled; DuckDB checks the column names of its own cases.
"""

import random
import re
from pathlib import Path

import duckdb
import pytest
from msgspec.structs import replace
from support import warm_dbt

from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.sql.analysis import DIRECT, Analysis, AnalysisRequest, Origin, TableName
from dbt_oci_lineage.lineage.sql.pool import MAX_SQL_CHARACTERS, AnalysisPool
from dbt_oci_lineage.lineage.sql.queries import analyse
from dbt_oci_lineage.warehouses.adapters import WAREHOUSES

KNOWN = {"t": "kabc", "u": "kxy"}


def cases(folder):
    for path in sorted(Path(__file__).with_name(folder).glob("*.sql")):
        for block in path.read_text().split("-- case: ")[1:]:
            title, _, rest = block.partition("\n")
            expected = [(name, sorted(words.split())) for name, words in re.findall(r"^-- (.+?) =(.*)", rest, re.M)]
            yield pytest.param(path.stem, rest.partition("\n--")[0], expected, id=f"{path.stem}: {title}")


def request(sql, adapter="duckdb"):
    rules = WAREHOUSES[adapter].rules
    database, schema = [rules.spell(name, is_quoted=False) for name in ("memory", "main")]
    known = tuple(
        (
            TableName(database if rules.has_databases else "", schema, rules.spell(name, is_quoted=False)),
            tuple(rules.spell(column, is_quoted=False) for column in columns),
        )
        for name, columns in KNOWN.items()
    )
    return AnalysisRequest(sql, rules, database, schema, known)


def described(analysis):
    def words(origins):
        return sorted(
            {
                f"{analysis.tables[o.table].name}.{o.column}"
                + f":{o.kind}" * (o.kind != "IDENTITY")
                + ":masked" * (o.is_masked and o.kind in DIRECT)
                for o in origins
            }
        )

    yield from ((column.name or "?", words(column.origins)) for column in analysis.columns)
    for rest in analysis.unlisted:
        yield "...", words(rest.origins) if rest.table is None else [analysis.tables[rest.table].name]
    if analysis.influences:
        yield "*", words(analysis.influences)
    if analysis.untraced:
        yield "untraced", list(analysis.untraced)


@pytest.mark.parametrize(("adapter", "sql", "expected"), list(cases("cases")))
def test_case(adapter, sql, expected):
    analysis = analyse(request(sql, adapter))
    assert analysis.error is None
    tables = [("tables", sorted(".".join(filter(None, table[:3])) for table in analysis.tables))]
    assert [*described(analysis), *(tables if "tables" in dict(expected) else [])] == expected
    if adapter == "duckdb":
        with duckdb.connect() as database:
            for name, columns in (KNOWN | {"unknown": "kabc", "mystery": "z"}).items():
                database.execute(f"create table {name} as select {', '.join(f'1 as {c}' for c in columns)}")
            real = database.sql(sql).columns
        if analysis.unlisted:
            assert {column.name for column in analysis.columns if column.name} <= set(real)
        else:
            assert [column.name or name for column, name in zip(analysis.columns, real, strict=True)] == real


@pytest.mark.parametrize(("adapter", "sql", "expected"), list(cases("statements")))
def test_statements(adapter, sql, expected):
    """Each line is a hook. A last one that is a SELECT is the model's SQL."""
    hooks = sql.splitlines()
    model = hooks.pop() if hooks[-1].startswith("select") else ""
    analysis = analyse(replace(request(model, adapter), statements=tuple(hooks)))
    assert analysis.error is None
    parts = [("tables", analysis)] if model else [(f"into {w.table.name}", w.analysis) for w in analysis.writes]
    lines = [line for title, a in parts for line in [(title, sorted(t.name for t in a.tables)), *described(a)]]
    assert lines + [("unread", [str(analysis.unread)])] * bool(analysis.unread or not parts) == expected


def test_a_write_knows_its_statements():
    hooks = ("insert into p select a from t", "insert into q select a from t", "insert into p select x from u")
    assert [write.statements for write in analyse(replace(request(""), statements=hooks)).writes] == [(0, 2), (1,)]


def test_files_are_tables():
    analysis = analyse(request("select a.x, b.y from 'data/a.csv' a, read_parquet(['s3://lake/b.parquet']) b"))
    assert analysis.tables == (
        TableName("", "", "data/a.csv", is_file=True),
        TableName("", "", "s3://lake/b.parquet", is_file=True),
    )


def test_only_a_certain_type_is_given():
    analysis = analyse(request("select cast(a as int) i, b::numeric(9, 2) d, max(c) m, a + 1 e, sum(a) s from t"))
    assert [c.types for c in analysis.columns] == [("INT",), ("DECIMAL(9, 2)",), (Origin(0, "c"),), (), ()]


@pytest.fixture
def pool(tmp_path):
    made = AnalysisPool(Cache(tmp_path))
    yield made
    made.close()


@pytest.mark.parametrize(
    "sql",
    [
        pytest.param(" union all ".join(["select a as v from t"] * 2000), id="2,000 unions"),
        pytest.param(f"select {' + '.join(['a'] * 3000)} as v from t", id="3,000 terms"),
        pytest.param(
            "select a as v0, " + ", ".join(f"v{n} + v{n} as v{n + 1}" for n in range(60)) + " from t", id="aliases"
        ),
        pytest.param(
            "with c0 as (select a from t), "
            + ", ".join(f"c{n + 1} as (select * from c{n})" for n in range(1000))
            + " select * from c1000",
            id="1,000 CTEs",
        ),
        pytest.param("select * from (" * 100 + "select a from t" + ")" * 100, id="100 levels"),
    ],
)
def test_large_sql_is_analysed(pool, sql):
    (analysis,) = pool.analyse([request(sql)])
    assert {origin.column for origin in analysis.columns[-1].origins} == {"a"}


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        pytest.param("select (a from hidden", "could not be parsed at line 1", id="syntax"),
        pytest.param("select 'hidden", "tokens", id="open quote"),
        pytest.param("call hidden()", "not a query", id="not a query"),
        pytest.param("select " + "(" * 50_000 + "a" + ")" * 50_000, "nest", id="nesting"),
        pytest.param("select 1" + " " * MAX_SQL_CHARACTERS, "longer than the limit", id="size"),
    ],
)
def test_bad_sql_costs_only_itself(pool, sql, reason):
    bad, good = pool.analyse([request(sql), request("select a from t")])
    assert reason in bad.error
    assert "hidden" not in bad.error
    assert good.names == ("a",)


def test_statements_that_are_too_long_cost_only_themselves(pool):
    hooks = ["insert into p select a from t" + padding for padding in (" " * MAX_SQL_CHARACTERS, "")]
    bad, good = (pool.analyse([replace(request(""), statements=(hook,))])[0] for hook in hooks)
    assert "longer than the limit" in bad.error
    assert good.writes[0].table.name == "p"


def test_slow_sql_is_given_up_and_not_cached(tmp_path):
    slow = request(" union all ".join(["select a, b, c from t"] * 100_000))
    hasty = AnalysisPool(Cache(tmp_path), seconds=0.2)
    assert "timed out after 0.2 s" in hasty.analyse([slow])[0].error
    hasty.close()
    assert Cache(tmp_path).get(slow, Analysis) is None


def test_the_cache_answers_only_the_same_request(pool, tmp_path):
    asked = request("select * from t")
    (answer,) = pool.analyse([asked])
    assert Cache(tmp_path).get(asked, Analysis) == answer
    assert Cache(tmp_path).get(AnalysisRequest(asked.sql, asked.rules, "memory", "main"), Analysis) is None


def test_the_cache_forgets_the_oldest_entries_at_its_bound(tmp_path):
    for number in range(30):
        cache = Cache(tmp_path, max_bytes=100_000)
        cache.put({number: random.Random(number).randbytes(10_000)})
        cache.close()
    assert (tmp_path / "cache.sqlite").stat().st_size < 130_000
    assert [Cache(tmp_path).get(number, bytes) is None for number in (0, 29)] == [True, False]


def test_a_damaged_cache_is_started_afresh(tmp_path):
    (tmp_path / "cache.sqlite").write_bytes(b"rubbish" * 1000)
    assert Cache(tmp_path).get("key", str) is None
    Cache(tmp_path).put({"key": "value"})
    assert Cache(tmp_path).get("key", str) == "value"


def test_a_crashed_worker_is_not_called_slow(pool):
    pool.analyse([request("select a from t")])
    pool._workers[0]._process.kill()
    assert (
        pool.analyse([request("select b from t")])[0].error == "The process that was analysing it ended with signal 9."
    )
    assert pool.analyse([request("select c from t")])[0].names == ("c",)


@pytest.fixture(scope="module", autouse=True)
def workers_start_afresh():
    """These tests are about the worker's own limits."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(warm_dbt.VARIABLE, raising=False)
        yield
