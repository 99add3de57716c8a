"""The events of a build with no dbt: DuckDB runs each model's SQL, and the package does the rest."""

import hashlib
import re
import uuid
from contextlib import closing
from datetime import datetime, timezone

import duckdb
import msgspec
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.reading import graph_of
from dbt_oci_lineage.dbt.model import Ending, Manifest, Node, Outcome, Relation, WarehouseColumn, WarehouseColumns
from dbt_oci_lineage.dbt.sources.parts import RunContext
from dbt_oci_lineage.events.event import encode_event, parse_event
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.run_lineage import RunLineage
from dbt_oci_lineage.lineage.sql.pool import AnalysisPool
from dbt_oci_lineage.settings.keys import Settings
from support.nodes import invocation, result

RAW = "create schema raw; create table raw.bikes as select 1 as id, 'red' as colour, 20 as price"


class Warehouse:
    def __init__(self, folder):
        self.settings, self.duckdb = Settings(state_dir=folder), duckdb.connect()
        self.duckdb.execute(f"attach ':memory:' as db; use db; {RAW}")

    def build(self, models, schema="prod", only=None, project="shop", more=None, **manifest):
        """`{name}` is a ref, deferred to prod if it is not among `only`. `more` holds nodes' other fields."""
        self.duckdb.execute(f"create schema if not exists {schema}")
        nodes, results, failed = {}, [], set()
        for name, sql in models.items():
            parents = re.findall(r"\{(\w+)\}", sql)
            nodes[name] = node = Node(
                unique_id=f"model.{project}.{name}",
                name=name,
                relation=Relation("db", schema, name, f"db.{schema}.{name}"),
                deferred=Relation("db", "prod", name, f"db.prod.{name}") if only is not None else None,
                parents=tuple(f"model.{project}.{parent}" for parent in parents),
                checksum=hashlib.sha256(sql.encode()).hexdigest(),
                **{"config": {"materialized": "table"}} | (more or {}).get(name, {}),
            )
            if node.is_ephemeral or (only is not None and name not in only):
                continue
            code = sql.format(**{parent: _reference(nodes[parent], models, only) for parent in parents})
            results.append(self._run(node, code, is_skipped=bool(failed & set(parents))))
            failed |= {name} if results[-1].outcome is not Outcome.COMPLETE else set()
        graph = Manifest({node.unique_id: node for node in nodes.values()}, **manifest)
        about = replace(invocation(str(uuid.uuid4()), target=schema), project_name=project)
        ending = Ending(Outcome.COMPLETE, datetime.now(timezone.utc))
        with closing(Cache(self.settings.state_folder)) as cache, closing(AnalysisPool(cache)) as pool:
            lineage = RunLineage(RunContext(self.settings, about, graph, None), None, pool, cache)
            lineage.collect(results)
            of_jobs = [event for job in lineage.final_jobs(self._columns()) for event in job.events]
        events = [lineage.start(), *of_jobs, lineage.end(ending)]
        return [parse_event(msgspec.json.decode(encode_event(event))) for event in events]

    def _run(self, node, code, is_skipped):
        now = datetime.now(timezone.utc)
        done = replace(result(node, code=code), started_at=now, ended_at=now)
        if is_skipped:
            return replace(done, status="skipped", outcome=None)
        try:
            self.duckdb.execute(f"create or replace table {node.relation.rendered} as {code}")
        except duckdb.Error as error:
            return replace(done, status="error", outcome=Outcome.FAIL, message=str(error))
        return done

    def _columns(self):
        columns = {}
        query = "select schema_name, table_name, column_name, data_type from duckdb_columns() where not internal"
        for schema, table, *column in self.duckdb.execute(query).fetchall():
            columns["db", schema, table] = (*columns.get(("db", schema, table), ()), WarehouseColumn(*column))
        return WarehouseColumns(columns)


def _reference(node, models, only):
    if node.is_ephemeral:
        return f"({models[node.name]})"
    return (node.relation if only is None or node.name in only else node.deferred).rendered


def graph(*builds):
    problems = []
    lineage = graph_of([StoredEvent.of(event) for build in builds for event in build], problems.append)
    assert not problems
    return lineage
