"""A judge of events: generated projects and histories, in which each source column holds a value that no other holds.

After each real build the warehouse is searched for those values. Lineage must lead back from each, or say that it does
not know. A table may be older than its parent, so only the first step back must be in the latest events.
"""

import json
import random
import re
from collections import Counter, defaultdict

from dbt_oci_lineage.util.reach import closure
from support.postgres import Database

SOURCES, MODELS, TEXTS = ("s0", "s1", "s2"), 14, ("x", "y", "z")
PERSONAL = {"s0": "x", "s1": "y", "s2": "doc"}  # the columns that are tagged
GONE = "gone"  # a model that is deleted after its first build
MARK = re.compile(r"<(s\d)_(\w+)>")
_JSON = {"duckdb": "json", "postgres": "jsonb"}
_KINDS = {
    "duckdb": ("table", "view", "incremental", "incremental", "ephemeral"),
    "postgres": ("table", "table", "view", "incremental", "materialized_view", "ephemeral"),
}
_VALUES = (
    *("{t}", "{t}", "lower({t})", "{t} || {u}", "coalesce({t}, {u})", "case when p.id > 1 then {t} else {u} end"),
    *(
        "'none'",
        "max({t}) over ()",
        "lag({t}, 1, {u}) over (order by p.id)",
        "greatest({t}, {u})",
        "concat_ws('-', {t}, {u})",
    ),
    *(
        "p.doc ->> 'k'",
        "lower(doc -> 'in' ->> 'k')",
        "coalesce(doc ->> 'k', {t})",
        "p.items[1]",
        "array_to_string(items, {t})",
    ),
)
_QUERIES = (
    "select p.id, {values}, p.doc, p.items from {one} p",
    "with c as (select p.id, {values}, p.doc, p.items from {one} p) select * from c",
    "select p.id, {values}, p.doc, p.items from {one} p union all select id, z, x, y, doc, items from {other} o",
    "select p.id, {values}, doc, items from {one} p"
    " left join (select id as k, max(z) as w from {other} o group by 1) q on k = id",
    "select p.id, e.item as x, p.y, (select max(x) from {other} o) as z, doc, items"
    " from {one} p, unnest(p.items) e(item)",
    "select p.id, {values}, to_json(p.z)::{json} as doc, array[p.x, p.y] as items from {one} p",
)
_MAKE = "create table raw.work_{n} as select id, x || y as v from {table}"
_LOAD, _DROP = "insert into raw.log_{n} select * from raw.work_{n}", "drop table raw.work_{n}"
_HOOKS = (  # before and after the model
    *[((), ())] * 4,
    ((), ("insert into raw.log_{n} select id, z from {{{{ this }}}}",)),
    ((), (_MAKE.replace("{table}", "{{{{ this }}}}"), _LOAD, _DROP)),
    ((_MAKE,), (_LOAD, _DROP)),
    (("create table if not exists raw.copy_{n} as select id, y from {table}",), ()),
    (
        (
            "create temporary table t_{n} as select * from raw.log_{n} where 1 = 0",
            "insert into t_{n} select id, y from {table}",
        ),
        ("insert into raw.log_{n} select * from t_{n}", "drop table t_{n}"),
    ),
)


class History:
    def __init__(self, site, seed, adapter):
        self.site, self.random, self.adapter = site, random.Random(seed), adapter
        self.counts, self.misses = Counter(), []
        self.edges = defaultdict(set)  # of every build so far
        self.sql = site.sql
        site.add_project(self._project())
        if adapter == "postgres":
            site.write({"profiles.yml": (database := Database()).profile()})
            self.sql = database.sql
        self._make_sources()
        self.configs = [self._config(number) for number in range(MODELS)]
        self.models = [self._query(number) for number in range(MODELS)]

    def _project(self):
        at_end = [sql.format(n="end", table="raw.s1") for sql in (_MAKE, _LOAD, _DROP)]
        tests = [{"name": name, "data_tests": [self.random.choice(["unique", "not_null"])]} for name in TEXTS[:2]]
        tested = [{"name": f"m{number}", "columns": tests} for number in self.random.sample(range(MODELS), 3)]
        project = {"name": "shop", "profile": "shop", "on-run-end": at_end, "data_tests": {"+severity": "warn"}}
        sources = [{"name": "raw", "tables": [_source(name) for name in SOURCES]}]
        return {
            "dbt_project.yml": json.dumps(project),
            "models/all.yml": json.dumps({"sources": sources, "models": tested}),
        }

    def _make_sources(self):
        self.sql("create schema raw")
        for name in SOURCES:
            texts = ", ".join(f"'<{name}_{column}>'::text as {column}" for column in TEXTS)
            doc = json.dumps({"k": f"<{name}_doc>", "in": {"k": f"<{name}_doc>"}})
            more = f"'{doc}'::{_JSON[self.adapter]} as doc, array['<{name}_items>'::text] as items"
            self.sql(f"create table raw.{name} as select id, {texts}, {more} from (values (1), (2)) v(id)")
        self.sql(";".join(f"create table raw.log_{n} (id int, v text)" for n in (*range(MODELS), "end")))

    def _config(self, number):
        kind = self.random.choice(_KINDS[self.adapter])
        table = f"raw.{self.random.choice(SOURCES)}"
        hooks = self.random.choice(_HOOKS) if kind != "ephemeral" else ((), ())
        before, after = ([sql.format(n=number, table=table) for sql in each] for each in hooks)
        return f"{{{{ config(materialized={kind!r}, pre_hook={before}, post_hook={after}) }}}}"

    def _query(self, number):
        parents = [f"source('raw', '{name}')" for name in SOURCES] + [f"ref('m{n}')" for n in range(number)]
        one, other = (f"{{{{ {self.random.choice(parents[-5:])} }}}}" for _ in range(2))
        columns = [f"p.{name}" for name in TEXTS]
        choice = self.random.choice
        values = ", ".join(
            f"{choice(_VALUES).format(t=choice(columns), u=choice(columns))} as {name}" for name in TEXTS
        )
        return self.random.choice(_QUERIES).format(one=one, other=other, values=values, json=_JSON[self.adapter])

    def build(self, *, is_first):
        """Edit the project, run one command, and judge what the warehouse then holds."""
        arguments, broken = [], None
        if not is_first:
            for number in self.random.sample(range(MODELS), 4):
                self.models[number] = self._query(number)
            some = ["-s", *(f"m{n}{self.random.choice(['', '+'])}" for n in self.random.sample(range(MODELS), 5))]
            arguments = self.random.choice([[], [], some, some, ["--full-refresh"], ["--store-failures"]])
            broken = self.random.choice([None, self.random.randrange(MODELS)])
        for number, (config, sql) in enumerate(zip(self.configs, self.models, strict=True)):
            query = f"select * from ({sql}) q where no_such_column" if number == broken else sql
            self.site.write({f"models/m{number}.sql": f"{config} {query}"})
        self.site.write({f"models/{GONE}.sql": "{{ config(materialized='table') }} select * from {{ ref('m3') }}"})
        if not is_first:
            (self.site.project / f"models/{GONE}.sql").unlink()
        run = self.site.run("build", *arguments)
        self.counts["builds"] += 1
        self._judge(run, f"build {self.counts['builds']} {' '.join(arguments)}")

    def _judge(self, run, title):
        values = self._values()
        self._check_events(run, set(values), title)
        claims, unknown = defaultdict(set), set()
        for output in (each for event in run.events if event["eventType"] == "COMPLETE" for each in event["outputs"]):
            if not (lineage := output["facets"].get("columnLineage")):
                unknown.add(_short(output))
            for column, field in lineage["fields"].items() if lineage else ():
                claims[_short(output), column] |= {(_short(each), each["field"]) for each in field["inputFields"]}
        for column, origins in claims.items():
            self.edges[column] |= origins
        self._check_tags(values, claims, title)
        self._check_health(set(values), title)
        for table, columns in values.items():
            for column, marks in columns.items() if table.partition(".")[2] not in (*SOURCES, GONE) else ():
                reached = closure(claims[table, column], self.edges.__getitem__)
                for source, name in marks:
                    is_traced = (f"raw.{source}", name) in reached
                    verdict = "traced" if is_traced else "not known" if table in unknown else "missed"
                    self._note(f"values {verdict}", f"{title}: {table}.{column} holds {source}.{name}")

    def _check_tags(self, values, claims, title):
        answer = json.loads(self.site.call("impact", "tag:pii", "--format=json").stdout)
        listed = {(_short(each["table"]), each["column"]) for each in answer["columns"]}
        for table, columns in values.items():
            for column, marks in columns.items() if table.removeprefix("raw.") not in SOURCES else ():
                if personal := {(f"raw.{source}", name) for source, name in marks if PERSONAL[source] == name}:
                    # A table may hold what its parent had before an edit, and no event says so any more.
                    is_older = not table.endswith(GONE) and personal.isdisjoint(
                        closure([(table, column)], claims.__getitem__)
                    )
                    is_listed = listed & {(table, column), (table, None)}
                    verdict = "found" if is_listed else "not found after a parent's edit" if is_older else "missed"
                    self._note(f"tags {verdict}", f"{title}: {table}.{column} holds tagged values")

    def _check_health(self, tables, title):
        health = json.loads(self.site.call("health", "--json").stdout)
        states = {each["name"].rpartition(".")[2]: each["state"] for each in health["tables"]}
        states |= {node.rpartition(".")[2]: "not known" for node in health["not_known"]}
        results = json.loads((self.site.project / "target/run_results.json").read_text())["results"]
        failed = {each["unique_id"].rpartition(".")[2] for each in results if each["status"] == "error"}
        names = {table.partition(".")[2] for table in tables}
        for number, config in enumerate(self.configs):
            if "ephemeral" not in config:
                name = f"m{number}"
                is_right = name in states if name in failed or name not in names else states.get(name) != "missing"
                self._note(
                    "states that agree" if is_right else "states missed", f"{title}: {name} is {states.get(name)}"
                )
        is_left = GONE in names and self.counts["builds"] > 1
        is_right = [each["node"] for each in health["leftovers"]] == [f"model.shop.{GONE}"] * is_left
        self._note("states that agree" if is_right else "states missed", f"{title}: {health['leftovers']}")

    def _check_events(self, run, tables, title):
        for table in {_short(each) for event in run.received for each in (*event["inputs"], *event["outputs"])}:
            self._note("names that exist" if table in tables else "names missed", f"{title}: no table {table}")
        stored = {event["run"]["runId"]: event for event in run.events if event["eventType"] != "START"}
        invocation = max(run.events, key=lambda event: event["eventTime"])["run"]["runId"]
        own = {id for id, event in stored.items() if event["outputs"] and invocation in json.dumps(event["run"])}
        sent = {event["run"]["runId"]: event for event in run.received}
        for id in own | sent.keys():
            agrees = all(
                sent.get(id, {}).get(part) == stored.get(id, {}).get(part) for part in ("job", "inputs", "outputs")
            )
            self._note(
                "events that agree" if agrees else "events missed", f"{title}: {(sent | stored)[id]['job']['name']}"
            )

    def _note(self, verdict, what):
        self.counts[verdict] += 1
        if verdict.endswith("missed"):
            self.misses.append(what)

    def _values(self):
        """Return the marks in each column, by table."""
        query = "select table_schema::text, table_name::text, column_name::text from information_schema.columns"
        if self.adapter == "postgres":
            query += """ union select schemaname, matviewname, attname from pg_matviews
                join pg_attribute on attrelid = (schemaname || '.' || matviewname)::regclass and attnum > 0"""
        columns = defaultdict(list)
        for schema, table, column in self.sql(query):
            if schema not in ("pg_catalog", "information_schema"):
                columns[f"{schema}.{table}"].append(column)
        values = {}
        for table, names in columns.items():
            rows = self.sql(f"select {', '.join(names)} from {table}")
            values[table] = {name: set(MARK.findall(str([row[n] for row in rows]))) for n, name in enumerate(names)}
        return values


def _source(name):
    return {"name": name, "columns": [{"name": PERSONAL[name], "config": {"tags": ["pii"]}}]}


def _short(dataset):
    return dataset["name"].partition(".")[2]


def judge(site, seed, adapter, builds):
    history = History(site, seed, adapter)
    for number in range(builds):
        history.build(is_first=not number)
    return history
