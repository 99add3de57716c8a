"""Merging the events of one run. OpenLineage lets a producer name a dataset or a facet in any of them."""

from collections.abc import Collection, Sequence

from dbt_oci_lineage.events.event import RunEvent, parse_event
from dbt_oci_lineage.events.facets import Json, listed, section
from dbt_oci_lineage.util.enums import EventType


def merge_run(events: Sequence[RunEvent], wanted: Collection[EventType]) -> list[RunEvent]:
    """Return the wanted events, oldest first.

    Each also says what the unwanted ones before it said, and the last says all.
    """
    oldest_first = sorted(events, key=lambda event: (event.event_time, event.event_type is not EventType.START))
    kept = [event for event in oldest_first if event.event_type in wanted]
    merged = []
    for event in kept:
        until = len(oldest_first) if event is kept[-1] else oldest_first.index(event) + 1
        parts = [each for each in oldest_first[:until] if each is event or each.event_type not in wanted]
        merged.append(with_all_of(event, parts))
    return merged


def with_all_of(event: RunEvent, parts: Sequence[RunEvent]) -> RunEvent:
    """`parts` are in order, and include the event. Ours are whole already: a failed model has no outputs on purpose."""
    if event.is_ours or len(parts) == 1:
        return event
    contents = [part.original or {} for part in parts]
    whole = dict(event.original or {})
    for owner in ("run", "job"):
        whole[owner] = _with_facets(whole[owner], [section(content, owner) for content in contents])
    for side in ("inputs", "outputs"):
        by_name: dict[tuple[str, str], list[Json]] = {}
        for dataset in (dataset for content in contents for dataset in listed(content, side)):
            by_name.setdefault((dataset["namespace"], dataset["name"]), []).append(dataset)
        if by_name:
            whole[side] = [_with_facets(versions[-1], versions) for versions in by_name.values()]
    return parse_event(whole)


def _with_facets(owner: Json, versions: Sequence[Json]) -> Json:
    """A later facet replaces an earlier one of the same name."""
    merged = dict(owner)
    for kind in ("facets", "inputFacets", "outputFacets"):
        if facets := {name: facet for version in versions for name, facet in section(version, kind).items()}:
            merged[kind] = facets
    return merged
