"""dbt's values, made without dbt."""

from datetime import datetime, timedelta, timezone

from dbt_oci_lineage.dbt.model import Invocation, Manifest, Node, NodeResult, Outcome, Relation

START = datetime(2026, 1, 1, tzinfo=timezone.utc)


def node(name, *parents, kind="model", **more):
    relation = Relation("db", "main", name, f'"db"."main"."{name}"')
    unique_ids = tuple(parent.unique_id for parent in parents)
    return Node(unique_id=f"{kind}.shop.{name}", name=name, relation=relation, parents=unique_ids, **more)


def manifest(*nodes):
    return Manifest({each.unique_id: each for each in nodes})


def result(of, status="success", outcome=Outcome.COMPLETE, second=1, **more):
    at = START + timedelta(seconds=second)
    return NodeResult(unique_id=of.unique_id, status=status, outcome=outcome, started_at=at, ended_at=at, **more)


def invocation(id="one", **more):
    usual = {"command": "run", "adapter": "duckdb", "connection": {"path": "db.duckdb"}, "target": "dev"}
    return Invocation(id=id, **{"project_name": "shop", "started_at": START} | usual | more)
