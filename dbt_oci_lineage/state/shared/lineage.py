"""The latest events of every job in shared state, kept by the rules of `openlineage.jsonl`."""

from collections import defaultdict
from collections.abc import Iterable

from dbt_oci_lineage.events.latest import merged
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.state.shared.log import History
from dbt_oci_lineage.state.shared.objects import Lineage

KEPT_OTHER_EVENTS = 10_000  # of jobs that no manifest lists, whose producer may give each a new name

Owner = tuple[str | None, str | None]  # a project and a target


def latest_lineage(history: History) -> list[Lineage]:
    """Return the latest events of each project and target."""
    kept: dict[Owner, list[StoredEvent]] = {(each.project, each.target): each.lines for each in history.summary.lineage}
    for record in filter(None, history.records):
        if record.forgotten:
            kept = {owner: events for owner, events in kept.items() if owner[0] != record.forgotten}
        if not (run := record.lineage):
            continue
        for (project, target), events in _by_owner(run).items():
            nodes = set(run.nodes) if project == run.project else set()
            events = merged(kept.get((project, target), ()), events, target, nodes)
            kept[project, target] = events if project else events[-KEPT_OTHER_EVENTS:]
    return [Lineage(project, target, events) for (project, target), events in kept.items()]


def lines_of(lineage: Iterable[Lineage], target: str | None) -> list[StoredEvent]:
    # Other producers' events may have no target, and then every target sees them.
    return [event for each in lineage if each.target in (None, target) for event in each.lines]


def _by_owner(run: Lineage) -> dict[Owner, list[StoredEvent]]:
    # `publish` may be given the events of any projects.
    by_owner = defaultdict(list)
    for event in run.lines:
        by_owner[event.facts.project, event.facts.target or run.target].append(event)
    return by_owner
