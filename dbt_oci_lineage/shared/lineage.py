"""The latest events of every job in shared state, kept by the rules of `openlineage.jsonl`."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from dbt_oci_lineage.events.event import RunEvent, map_facets
from dbt_oci_lineage.events.latest import Line, event_of, line_of, merged
from dbt_oci_lineage.graph.facets import only_what_is_read
from dbt_oci_lineage.shared.log import History
from dbt_oci_lineage.shared.objects import Lineage

KEPT_OTHER_EVENTS = 10_000  # of jobs that no manifest lists, whose producer may give each a new name

Owner = tuple[str | None, str | None]  # a project and a target


def latest_lineage(history: History) -> list[Lineage]:
    """Return the latest lines of each project and target."""
    kept: dict[Owner, list[Line]] = {(each.project, each.target): each.lines for each in history.summary.lineage}
    for record in filter(None, history.records):
        if record.forgotten:
            kept = {owner: lines for owner, lines in kept.items() if owner[0] != record.forgotten}
        if not (run := record.lineage):
            continue
        for (project, target), lines in _by_owner(run).items():
            nodes = set(run.nodes) if project == run.project else set()
            lines = merged(kept.get((project, target), ()), lines, target, nodes)
            kept[project, target] = lines if project else lines[-KEPT_OTHER_EVENTS:]
    return [Lineage(project, target, lines) for (project, target), lines in kept.items()]


def trimmed_line_of(event: RunEvent) -> Line:
    """Keep only what our questions read, since every run must hold every line in memory."""
    return replace(line_of(map_facets(replace(event, original=None), only_what_is_read)), is_trimmed=True)


def trimmed(lineage: Lineage) -> Lineage:
    """Trim the whole events that release 0.1.0 stored."""
    lines = [line if line.is_trimmed else trimmed_line_of(event_of(line)) for line in lineage.lines]
    return replace(lineage, lines=lines)


def lines_of(lineage: Iterable[Lineage], target: str | None) -> list[Line]:
    """Other producers' events may have no target, and then every target sees them."""
    return [line for each in lineage if each.target in (None, target) for line in each.lines]


def _by_owner(run: Lineage) -> dict[Owner, list[Line]]:
    """`publish` may be given the events of any projects."""
    by_owner = defaultdict(list)
    for line in run.lines:
        by_owner[line.facts.project, line.facts.target or run.target].append(line)
    return by_owner
