"""Publishing runs that are made up, with no dbt."""

import uuid
from datetime import datetime, timezone
from typing import NamedTuple

from msgspec.structs import replace

from dbt_oci_lineage.dbt.model import Ending, Outcome, WarehouseColumn, WarehouseColumns
from dbt_oci_lineage.dbt.sources.parts import NodeResults, RunContext, Source
from dbt_oci_lineage.publish.publication import SyncPublication, publish
from dbt_oci_lineage.publish.report import RunReport
from dbt_oci_lineage.util.threads import carry_on
from support.nodes import invocation, manifest, result


class Published(NamedTuple):
    report: RunReport
    sent_jobs: list  # the names of those that the catalog got


def run(site, nodes, results=None, columns=None, settings=None, sync=None, error=None, *, is_killed=False, **about):
    """Publish results as if dbt were running, and then the warehouse's columns.

    `sync` makes it a sync, which with "retire" retires stale jobs.
    """
    before, results = len(site.received), list(results or map(result, nodes))
    for place, each in enumerate(results):
        now = datetime.now(timezone.utc)
        results[place] = replace(each, started_at=now, ended_at=now)
    now = datetime.now(timezone.utc)
    tables = {node.name: ["id"] for node in nodes if node.is_dataset} | (columns or {})
    reported = {
        ("db", "main", name): tuple(WarehouseColumn(c, "INT") for c in names) for name, names in tables.items() if names
    }
    settings = settings or site.settings()
    selected = tuple(each.unique_id for each in results)
    context = RunContext(
        settings, invocation(str(uuid.uuid4()), **about), manifest(*nodes), site.events_file.parent, selected=selected
    )
    rest = [
        NodeResults((), WarehouseColumns(reported)),
        Ending(Outcome.FAIL if error else Outcome.COMPLETE, now, error),
    ]
    source = Source(settings, [context, NodeResults(tuple(results)), *([] if is_killed else rest)])
    report = SyncPublication(source, carry_on, retires=sync == "retire").run() if sync else publish(source)
    jobs = [event["job"]["name"].removeprefix("db.main.shop.") for event in site.received[before:]]
    return Published(report, sorted(jobs))
