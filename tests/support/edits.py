"""Seeded edits to many small, separate chains of models in one project. The gate is asked, and then dbt really builds.

A chain is a source, a subject that is edited, and a reader. Nothing here knows the gate's rules: an edit is a break if
production's next build fails, or leaves other values than the same project gives when it is built from nothing.
"""

import contextlib
import json
import random
import re
import shutil
import uuid
from dataclasses import dataclass, field, replace
from decimal import Decimal, InvalidOperation

import duckdb
import oracledb
import psycopg2

from dbt_oci_lineage.warehouses import types
from support.oracle import Oracle

RAW = """
    create schema raw;
    create table raw.orders (id int, amount int, note varchar(20), status varchar(20), day date, seen timestamp);
    insert into raw.orders values (1, 10, 'note 1', 'new', '2026-01-01', '2026-01-01 08:00'),
        (2, 20, 'note 2', 'new', '2026-01-01', '2026-01-01 09:00');
    create table raw.shops as select 9 as shop_id, 5 as extra
"""
NEW_ROW = "insert into raw.orders values (9, 7, 'note 9', 'paid', '2026-01-02', '2026-01-02 10:30')"
ORDERS, SHOPS = "{{ source('raw', 'orders') }}", "{{ source('raw', 'shops') }}"
TYPES = {
    "id": "int",
    "amount": "int",
    "note": "varchar(20)",
    "status": "varchar(20)",
    "day": "date",
    "seen": "timestamp",
}
NEWER = "{% if is_incremental() %} where seen > (select max(seen) from {{ this }}) {% endif %}"
MODES = ("ignore", "fail", "append_new_columns", "sync_all_columns")
DAYS = ("--event-time-start", "2026-01-01", "--event-time-end", "2026-01-03")
# Each new type comes with a value that needs it: a column, its expression, its type, and that value in a seed.
RETYPES = (
    ("amount", "amount * 3000000000", "bigint", "21000000000"),
    ("amount", "amount / 3.0", "decimal(9,2)", "2.33"),
    ("amount", "amount || ' EUR'", "text", "7 EUR"),
    ("amount", "amount", "smallint", "7"),
    ("amount", "amount + 1", "int", "8"),
    ("note", "note || ', and a much longer remark'", "varchar(60)", "note 9 and a much longer remark"),
    ("note", "note || '!'", "text", "note 9!"),
    ("note", "note", "varchar(10)", "note"),
    ("note", "id", "int", "9"),
    ("status", "id", "int", "9"),
    ("day", "seen", "timestamp", "2026-01-02 10:30:00"),
)
MISTAKES = (
    "select id, sum(amount) as amount from {orders}",
    "select id, amount as from {orders}",
    "select id, amount + note::date::boolean as amount from {orders}",
    "select id, no_such_function(amount) as amount from {orders}",
    "select id, amuont from {orders}",
    "select id from {orders} a join {orders} b on true",
    "select id from {orders} union all select id, amount from {orders}",
    "select id from {orders} where sum(amount) > 0",
)
READERS = {
    "none": None,
    "sum": "select id, sum(amount) as total from {subject} group by id",
    "named": "select id, note from {subject}",
    "star": "select * from {subject}",
    "union": "select id, amount, note, status, day, seen from {orders} where false union all select * from {subject}",
    "join": "select id, extra from {subject} join {shops} on shop_id = id",
    "listed": "select {{{{ names_in(ref('{name}')) }}}} from {subject}",
    "ids": "select id from {subject}",
}
_IN_ORACLE = (
    *((r"\btext\)", "varchar2(4000))"), (r"\bbigint\b", "number(19)"), (r"\bint\b", "number(10)")),
    *((r"\bsmallint\b", "number(5)"), ("where false", "where 1 = 0"), ("on true", "on 1 = 1")),
    *((r"note::date::boolean", "cast(note as varchar2)"), ("5 as extra", "5 as extra from dual")),
)
CHECKS = ("test", "test of two", "unit test", "hook")
NAMES_IN = (
    "{% macro names_in(table) %}{% if execute %}"
    "{{ adapter.get_columns_in_relation(table) | map(attribute='name') | join(', ') }}{% endif %}{% endmacro %}"
)


@dataclass(frozen=True)
class Chain:
    name: str
    config: dict
    reader: str
    reader_kind: str
    columns: dict = field(default_factory=lambda: {name: (name, kind) for name, kind in TYPES.items()})
    values: dict = field(default_factory=dict)  # of a seed's new row
    sql: str = ""
    rest: str = ""
    check: str = ""  # a key of CHECKS
    checked: str = "amount"  # the column that it names
    suffix: str = ""  # of the subject's name, once that is renamed
    reads_file: bool = False

    def files(self, *, has_new_row):
        config = dict(self.config)
        name = self.name + self.suffix
        kind, subject = config["materialized"], f"{{{{ ref('{name}') }}}}"
        files = self._check_files(name, subject)
        if self.check == "hook":
            config["post_hook"] = f"select {self.checked} from {{{{ this }}}}"
        if self.reads_file:
            self._add_file_source(files, has_new_row)
        if reader := READERS.get(self.reader, self.reader):
            sql = reader.format(subject=subject, orders=ORDERS, shops=SHOPS, name=name)
            files[f"models/{self.name}_reader.sql"] = f"{{{{ config(materialized='{self.reader_kind}') }}}} {sql}"
        if kind == "seed":
            return files | {f"seeds/{name}.csv": self._csv(has_new_row)}
        if "contract" in config:
            columns = [
                {"name": column, "data_type": kind, "constraints": [{"type": "not_null"}] * (column == "note")}
                for column, (_, kind) in self.columns.items()
            ]
            files[f"models/{self.name}.yml"] = json.dumps({"models": [{"name": name, "columns": columns}]})
        selected = ", ".join(f"cast({value} as {kind}) as {name}" for name, (value, kind) in self.columns.items())
        is_filtered = kind == "incremental" and config["incremental_strategy"] != "microbatch"
        sql = self.sql.format(orders=ORDERS) or f"select {selected} from {ORDERS} {NEWER * is_filtered} {self.rest}"
        if self.reads_file:  # so an edit of its columns is an edit of the file
            sql = f"select * from {{{{ source('{self.name}', 'f') }}}}"
        if kind == "snapshot":
            del config["materialized"]
        sql = f"{{{{ config({', '.join(f'{key}={value!r}' for key, value in config.items())}) }}}}\n{sql}"
        if kind == "snapshot":
            return files | {f"snapshots/{self.name}.sql": f"{{% snapshot {name} %}}\n{sql}\n{{% endsnapshot %}}"}
        return files | {f"models/{name}.sql": sql}

    def _check_files(self, name, subject):
        column, test = self.checked, f"{self.name}_test"
        if self.check == "test":
            return {f"tests/{test}.sql": f"select id from {subject} where {column} is null and id < 0"}
        if self.check == "test of two":
            both = f"{subject} a join {ORDERS} b on a.id = b.id"
            return {f"tests/{test}.sql": f"select a.id from {both} where a.{column} is null and b.note = ''"}
        if self.check == "unit test":
            given = [{"input": "source('raw', 'orders')", "rows": [{"id": 1}]}]
            unit = {"name": test, "model": name, "given": given, "expect": {"rows": [{"id": 1, column: None}]}}
            return {f"models/{test}.yml": json.dumps({"unit_tests": [unit]})}
        return {}

    def _add_file_source(self, files, has_new_row):
        source = {"name": self.name, "meta": {"external_location": f"files/{self.name}.csv"}, "tables": [{"name": "f"}]}
        files[f"models/{self.name}_source.yml"] = json.dumps({"sources": [source]})
        files[f"files/{self.name}.csv"] = self._csv(has_new_row)

    def _csv(self, has_new_row):
        old = {"id": "2", "amount": "10", "note": "note 1", "status": "new", "day": "2026-01-01"}
        old |= {"seen": "2026-01-01 08:00:00"} | self.values
        rows = [old, old | {"id": "9"}] if has_new_row else [old]
        lines = [self.columns, *([row.get(name, "3") for name in self.columns] for row in rows)]
        return "".join(",".join(line) + "\n" for line in lines)


def _config(dice, adapter):
    kinds = ["table", "view", "seed", "snapshot", "snapshot", *["incremental"] * 6]
    if adapter == "oracle":  # the stand-in cannot alter a table, as the other materializations do
        kinds = ["table", "view"]
    config = {"materialized": dice.choice([*kinds, *["materialized_view"] * (adapter == "postgres")])}
    if config["materialized"] == "snapshot":
        by_time = {"strategy": "timestamp", "updated_at": "seen"}
        checks = ({"strategy": "check", "check_cols": columns} for columns in (["status", "amount"], "all"))
        return config | {"unique_key": "id"} | dice.choice([by_time, *checks])
    if config["materialized"] != "incremental":
        return config
    merge = {"incremental_strategy": "merge", "unique_key": "id"}
    strategies = [
        {"incremental_strategy": "append"},
        {"incremental_strategy": "delete+insert", "unique_key": dice.choice(["id", "status"])},
        merge,
        merge | {"merge_update_columns": ["amount", "note"]},
        merge | {"incremental_predicates": ["DBT_INTERNAL_DEST.note is not null"]},
        {"incremental_strategy": "microbatch", "event_time": "seen", "batch_size": "day", "begin": "2026-01-01"}
        | ({"unique_key": "id"} if adapter == "postgres" else {}),
    ]
    config |= dice.choice(strategies) | {"on_schema_change": dice.choice(MODES)}
    can_have_contract = config["on_schema_change"] in ("fail", "append_new_columns")
    return config | ({"contract": {"enforced": True}} if can_have_contract and dice.random() < 0.25 else {})


def _edited(chain, dice, adapter):
    columns, column = dict(chain.columns), dice.choice(["amount", "note", "note", "status", "day"])
    kinds = ["add", "add and read", "drop", "drop", "rename", "reorder", *["retype"] * 5, "comment", "nothing"]
    materialized = chain.config["materialized"]
    kinds += ["mistake"] * (4 if materialized in ("table", "view") else materialized != "seed")
    kinds += ["becomes a seed"] * (materialized == "view" and adapter != "oracle")
    match kind := dice.choice(kinds):
        case "add" | "add and read":
            chain = replace(chain, reader="select id, extra from {subject}") if kind == "add and read" else chain
            columns["extra"], column = ("3", "int"), ""
        case "drop":
            del columns[column]
        case "rename":
            columns = {f"{name}_2" if name == column else name: made for name, made in columns.items()}
            chain = replace(chain, values={f"{column}_2": {"amount": "10", "day": "2026-01-01"}.get(column, "text")})
        case "reorder":
            columns, column = {name: columns[name] for name in ("id", "amount", "status", "note", "day", "seen")}, ""
        case "retype":
            name, expression, new_type, value = dice.choice(RETYPES)
            columns[name], column = (expression, new_type), f"{name} to {new_type}"
            chain = replace(chain, values={name: value})
        case "comment":
            chain, column = replace(chain, rest="\n-- tidied\n"), ""
        case "mistake":
            chain = replace(chain, sql=(column := dice.choice(MISTAKES)))
        case "becomes a seed":
            chain, column = replace(chain, config={"materialized": "seed"}), ""
    return replace(chain, columns=columns), f"{kind} {column * (kind != 'nothing')}".strip()


@dataclass(frozen=True)
class Case:
    before: Chain
    after: Chain
    edit: str

    @classmethod
    def of(cls, seed, adapter):
        dice = random.Random(seed)
        chain = Chain(f"c{seed}", _config(dice, adapter), dice.choice(list(READERS)), dice.choice(["table", "view"]))
        if chain.config["materialized"] == "snapshot" and chain.reader == "union":  # it has more columns
            chain = replace(chain, reader="named")
        after, edit = _edited(chain, dice, adapter)
        return _with_more(cls(chain, after, edit), adapter, dice) if seed % 2 else cls(chain, after, edit)

    def __str__(self):
        return f"{self.before.name}: {self.edit}; {self.before.config}; {self.before.reader} {self.before.reader_kind}"


def _with_more(case, adapter, dice):
    """Add a test, a unit test or a hook, or rename the subject, or make it a copy of a file."""
    before, after, edit = case.before, case.after, case.edit
    if before.config["materialized"] not in ("table", "view") or after.config != before.config or after.sql:
        before = after = replace(before, config={"materialized": "table"})
        after, edit = _edited(replace(before, config={"materialized": "seed"}), dice, adapter)
        after = replace(after, config=before.config)
    checks = [each for each in CHECKS if (each, adapter) != ("unit test", "oracle")]
    match kind := dice.choice([*checks, *checks, "rename", *["file"] * 2 * (adapter == "duckdb")]):
        case "rename":
            return Case(before, replace(after, suffix="_renamed"), f"{edit}, and rename the model")
        case "file":
            return Case(replace(before, reads_file=True), replace(after, reads_file=True), f"{edit}, in its file")
    old, new = (dice.choice(["amount", "note", "day"]) for _ in range(2))
    how = dice.choice(["old", "old", "new", "edited", "misspelt"])
    column = {"old": old, "misspelt": "amuont"}.get(how, new)
    before = before if how == "new" else replace(before, check=kind, checked=old)
    return Case(before, replace(after, check=kind, checked=column), f"{edit}, with a {kind} of {column} that is {how}")


@dataclass(frozen=True)
class Outcome:
    case: Case
    verdict: str  # fails, passes, or not compared
    broke: str | None
    said: list

    @property
    def is_right(self):
        # Only a build runs a hook. On Oracle, a function that CI lacks may be one that production has.
        is_unknown = self.case.after.check == "hook" or 'ORA-00904: "NO_SUCH_FUNCTION' in str(self.said)
        return (is_unknown and self.verdict == "not compared") or self.verdict == ("fails" if self.broke else "passes")


class Database:
    def __init__(self, site, adapter, port=None):
        self._site, self._port, self._name = site, port, f"edits_{uuid.uuid4().hex[:8]}"
        self.profile = {"type": "duckdb", "path": "shop.duckdb"}
        if adapter == "oracle":
            self._oracle = Oracle(site, ("raw", "prod", "ci", "afresh"), is_real=False).__enter__()
            self.profile = json.loads(self._oracle.profile())["shop"]["outputs"]["prod"]
        if adapter == "postgres":
            self.profile = {"type": "postgres", "host": "127.0.0.1", "port": int(port), "user": "postgres"}
            self.profile |= {"password": "", "dbname": self._name, "threads": 2}
            with self.cursor("postgres") as cursor:
                cursor.execute(f"create database {self._name}")

    @contextlib.contextmanager
    def cursor(self, database=None):
        if self.profile["type"] == "oracle":
            with self._oracle.cursor() as cursor:
                yield cursor
            return
        if self.profile["type"] == "duckdb":
            with duckdb.connect(self._site.project / "shop.duckdb") as connection:
                yield connection
            return
        place = {"host": "127.0.0.1", "port": self._port, "user": "postgres", "dbname": database or self._name}
        with contextlib.closing(psycopg2.connect(**place)) as connection:
            connection.autocommit = True
            yield connection.cursor()


def judge(site, seeds, adapter, port=None, builds=1):
    """`builds` is how often production has been built before the edits."""
    cases, database = [Case.of(seed, adapter) for seed in seeds], Database(site, adapter, port)
    outputs = {name: database.profile | {"schema": name} for name in ("prod", "ci", "afresh")}
    sources = [{"name": "raw", "tables": [{"name": "orders", "config": {"event_time": "seen"}}, {"name": "shops"}]}]

    def write(chains, *, has_new_row):
        for folder in ("models", "seeds", "snapshots", "tests", "files"):
            shutil.rmtree(site.project / folder, ignore_errors=True)
        site.add_project({"profiles.yml": json.dumps({"shop": {"target": "ci", "outputs": outputs}})})
        site.write({"models/sources.yml": json.dumps({"sources": sources}), "macros/names_in.sql": NAMES_IN})
        for chain in chains:
            files = chain.files(has_new_row=has_new_row)
            site.write({name: _spelled(text, adapter) for name, text in files.items()})

    def failures_of(target):
        site.run("build", "-t", target, *DAYS, "--log-level-file=none", program=site.env.get("DBT_OCI_DBT", "dbt"))
        results = json.loads((site.project / "target" / "run_results.json").read_text())["results"]
        failed = (each for each in results if each["status"] == "error")
        return {_chain(each["unique_id"]): " ".join(str(each["message"]).split())[:200] for each in failed}

    write((case.before for case in cases), has_new_row=False)
    with database.cursor() as cursor:
        for statement in _spelled(RAW, adapter).split(";")[adapter == "oracle" :]:  # its schema is there
            cursor.execute(statement)
    for _ in range(builds):
        built = site.run("build", "-t", "prod", *DAYS, "--target-path=prod", "--oci-dry-run", "--log-level-file=none")
        assert built.code == 0, built.stdout[-3000:]
    with database.cursor() as cursor:
        cursor.execute(NEW_ROW)
        old_types = _types(cursor, adapter)
    write((case.after for case in cases), has_new_row=True)
    asked = site.run("impact", "--baseline", "prod/openlineage.jsonl", "--compile", "--format", "json")
    assert asked.code == 0, asked.stderr
    answer = json.loads(asked.stdout)
    afresh_failures, failures = failures_of("afresh"), failures_of("prod")
    with database.cursor() as cursor:
        new_types = _types(cursor, adapter)
        for case in cases:
            name = case.before.name
            said = [each for each in answer["changes"] if _chain(each["table"]["node"]) == name and each["breaking"]]
            doubts = [each for each in answer["not_compared"] if _chain(each["node"]) == name]
            # A reader of a lost column may still build in production, on the column's old values.
            reads_lost_column = case.edit.startswith(("drop", "rename")) and afresh_failures.get(name)
            broke = failures.get(name) or reads_lost_column or _wrong_values(cursor, case)
            broke = broke or _retyped_reader(case, old_types, new_types)
            verdict = "fails" if said else "not compared" if doubts else "passes"
            yield Outcome(case, verdict, broke, [(c["column"], c["change"], c["reason"]) for c in said] or doubts)


def _spelled(sql, adapter):
    for pattern, replacement in _IN_ORACLE if adapter == "oracle" else ():
        sql = re.sub(pattern, replacement, sql)
    return sql


def _chain(unique_id):
    return re.search(r"\.(c\d+)|$", unique_id)[1]


def _new_row(cursor, table):
    try:
        cursor.execute(f"select * from {table} where id = 9")
    except (duckdb.Error, psycopg2.Error, oracledb.Error):
        return None
    names, row = [column[0].lower() for column in cursor.description], cursor.fetchone() or ()
    return {name: _plain(value) for name, value in zip(names, row, strict=False) if not name.startswith("dbt_")}


def _plain(value):
    try:
        return Decimal(str(value))
    except InvalidOperation:
        return str(value).removesuffix(" 00:00:00")


def _wrong_values(cursor, case):
    name = case.before.name
    for table in (name + case.after.suffix, f"{name}_reader"):
        row, expected = _new_row(cursor, f"prod.{table}"), _new_row(cursor, f"afresh.{table}")
        if expected and not row:
            return f"{table} lacks the new row"
        if expected and case.after.config["materialized"] == "seed" and not expected.keys() <= row.keys():
            return f"{table} lacks a column of its file"
        is_swapped_afresh = table.endswith("_reader") and case.after.reader == "union" and case.edit == "reorder"
        wrong = [key for key in expected or () if key in row and row[key] != expected[key]]
        if wrong and not is_swapped_afresh:
            return f"{table}.{wrong[0]} is {row[wrong[0]]}, not {expected[wrong[0]]}"
    has_new_query = (case.after.columns, case.after.sql) != (case.before.columns, case.before.sql)
    if case.before.config["materialized"] == "materialized_view" and has_new_query:
        return "the view keeps its old query"
    row = _new_row(cursor, f"prod.{name}_reader") or {}
    if case.after.reader == "union" and row.get("note") in ("paid", "new"):
        return "values land under other names"
    return next((f"the reader's {key} is null in new rows" for key in row if row[key] == "None"), None)


def _types(cursor, adapter):
    if adapter == "oracle":
        cursor.execute("select table_name, column_name, comment from duckdb_columns() where schema_name = 'PROD'")
        return {(table.lower(), column.lower()): kind.partition("|")[0] for table, column, kind in cursor.fetchall()}
    cursor.execute(
        "select table_name, column_name, data_type || coalesce('(' || character_maximum_length || ')', '')"
        " || case when data_type = 'numeric' then concat('(', numeric_precision, ',', numeric_scale, ')') else '' end"
        " from information_schema.columns where table_schema = 'prod'"
    )
    return {(table, column): kind for table, column, kind in cursor.fetchall()}


def _retyped_reader(case, old_types, new_types):
    """The manual calls this a break, since whatever reads the reader may depend on the type."""
    if case.after.reader != case.before.reader:  # the edit changes the reader too, and may mean to retype it
        return None
    for key, old in old_types.items():
        new = new_types.get(key, old)
        is_wider = types.widens(old, new) or (old.lower(), new.lower()[:9]) == ("date", "timestamp")
        if key[0] == f"{case.before.name}_reader" and not (types.is_same(old, new) or is_wider):
            return f"the reader's {key[1]} goes from {old} to {new}"
    return None
