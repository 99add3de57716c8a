"""What changed in production's tables and when, from the records of shared state, by the gate's comparison."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from dbt_oci_lineage.answers.gate.compare import Differences
from dbt_oci_lineage.answers.gate.comparison import Kind
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.graph.model import Graph, Table
from dbt_oci_lineage.answers.graph.reading import graph_of
from dbt_oci_lineage.events.facts import TableFacts
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.source_changes import column_changes
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.state.shared.lineage import latest_lineage, lines_of
from dbt_oci_lineage.state.shared.objects import Record
from dbt_oci_lineage.state.shared.shapes import Part, Sighting, SightingKey, shapes_in
from dbt_oci_lineage.state.shared.store import Gap, SharedStore
from dbt_oci_lineage.util.errors import UserError


class TableChange(NamedTuple):
    table: Table
    column: str | None
    kind: Kind
    before: str | None = None  # a column's types, or a moved table's names
    after: str | None = None


class PastChange(NamedTuple):
    time: datetime  # when the run that saw it was recorded
    project: str | None
    commit: str | None
    what: TableChange


class Timeline(NamedTuple):
    changes: list[PastChange]  # oldest first
    gaps: list[Gap]
    problems: list[str]


def timeline(store: SharedStore, target: str | None, since: datetime, as_of: datetime | None) -> Timeline:
    period = store.period(since, as_of)
    replay = _Replay(target, shapes_in(lines_of(latest_lineage(period.start), target)))
    gaps = list(period.gaps)
    first_with_mark = {name.mark or name.text: name for name in reversed(period.records)}
    first_ones = store.records(sorted(first_with_mark.values()))
    said: dict[str, dict[SightingKey, Sighting]] = {}  # by mark
    current: set[str] = set()  # marks that say nothing new
    for name in period.records:
        if name.mark in current or (name.mark in said and not replay.differences(said[name.mark])):
            current.add(name.mark)
            continue
        current.clear()
        is_first = first_with_mark[name.mark or name.text] == name
        if not (record := next(first_ones if is_first else store.records([name]))):
            gaps.append(Gap(name.when, name.when, "A record is corrupt or deleted"))
            continue
        shapes = replay.apply(record, name.when)
        if name.mark and not record.forgotten:
            said[name.mark] = {key: Sighting(shape.value) for key, shape in shapes.items()}
    if not replay.has_seen_tables:
        raise UserError(f"Shared state {store} has no lineage of target {target}. Give a --target that has run.")
    return Timeline(replay.changes, sorted(gaps), replay.problems)


class _Replay:
    def __init__(self, target: str | None, shapes: dict[SightingKey, Sighting]) -> None:
        self.changes: list[PastChange] = []
        self.problems: list[str] = []
        self._target, self._shapes = target, shapes
        self._added: set[tuple[str | None, str | None]] = set()  # projects' new nodes that have not been built yet

    @property
    def has_seen_tables(self) -> bool:
        return bool(self._shapes or self.changes)

    def differences(self, shapes: Mapping[SightingKey, Sighting]) -> dict[SightingKey, Sighting]:
        known = self._shapes
        return {key: shape for key, shape in shapes.items() if key not in known or known[key].value != shape.value}

    def apply(self, record: Record, at: datetime) -> dict[SightingKey, Sighting]:
        """Note the record's changes, and return all that it says."""
        if record.forgotten:
            self._shapes = {k: s for k, s in self._shapes.items() if _project(s) != record.forgotten}
            self.changes = [change for change in self.changes if change.project != record.forgotten]
        run = record.lineage
        lines = [line for line in run.lines if (line.facts.target or run.target) == self._target] if run else []
        shapes = shapes_in(lines)
        differing = self.differences(shapes)
        for project in dict.fromkeys(line.facts.project for line in lines) if differing else ():
            own = [line for line in lines if line.facts.project == project]
            if changes := list(self._changes(project, {k: s for k, s in differing.items() if _project(s) == project})):
                commit = next(filter(None, (event.job.source_code_location.version for event in own)), None)
                self.changes += [PastChange(at, project, commit, each) for each in changes]
        return shapes

    def _changes(self, project: str | None, differing: Mapping[SightingKey, Sighting]) -> Iterator[TableChange]:
        nodes_key = SightingKey(Part.NODES, "", project or "")
        earlier, listing = self._shapes.get(nodes_key), differing.get(nodes_key)
        if earlier and listing and _line(listing).run_id < _line(earlier).run_id:
            listing = None  # a run of an older commit has ended late, and run ids begin with the time
        for key, shape in differing.items():
            if key.part is Part.COLUMNS:
                was, self._shapes[key] = self._shapes.get(key), shape
                if was and shape.source:
                    for each in column_changes(was.value, shape.value):
                        yield TableChange(_table(shape.source), each.column, Kind(each.change), each.before, each.after)
        if earlier and listing:
            self._added |= {(project, node) for node in {*listing.value} - {*earlier.value}}
        builds = {key: shape for key, shape in differing.items() if key.part is Part.BUILD}
        yield from self._of_builds(project, builds, earlier, listing)
        if listing:
            self._shapes[nodes_key], nodes = listing, set(listing.value)
            for key, shape in self._builds_of(project).items():
                if _line(shape).facts.node not in nodes:
                    del self._shapes[key]
                    yield TableChange(_built_table(key, shape), None, Kind.REMOVED)

    def _of_builds(
        self,
        project: str | None,
        builds: Mapping[SightingKey, Sighting],
        earlier: Sighting | None,
        listing: Sighting | None,
    ) -> Iterator[TableChange]:
        pairs: list[tuple[StoredEvent, StoredEvent]] = []
        by_node = {_line(shape).facts.node: key for key, shape in self._builds_of(project).items()}
        for key, shape in builds.items():
            line, was = _line(shape), self._shapes.get(key)
            node, other = line.facts.node, by_node.get(line.facts.node)
            if not line.facts.did_run:  # `sync` describes code that may not have been built
                if not (was or other):
                    self._shapes[key] = shape
                continue
            if not was and other and not _line(self._shapes[other]).facts.is_other_tenant(line.facts):
                was = self._shapes.pop(other)
                del by_node[node]
                yield TableChange(_built_table(key, shape), None, Kind.MOVED, other.name, key.name)
            elif not was and (other or (project, node) in self._added or (earlier and node not in earlier.value)):
                yield TableChange(_built_table(key, shape), None, Kind.NEW)
            self._shapes[key] = shape
            if was:
                pairs.append((_line(was), line))
        if pairs:
            old, new = zip(*pairs, strict=True)
            match = Match(self._graph(old), self._graph([*new, *([_line(listing)] if listing else [])]))
            for change in Differences(match, are_of_one_target=True).of_models():
                table = match.now.tables[change.impact.table.id]
                yield TableChange(table, change.impact.column, change.kind, change.before, change.after)

    def _builds_of(self, project: str | None) -> dict[SightingKey, Sighting]:
        return {k: s for k, s in self._shapes.items() if k.part is Part.BUILD and _project(s) == project}

    def _graph(self, lines: Iterable[StoredEvent]) -> Graph:
        return graph_of(lines, self.problems.append)


def _line(shape: Sighting) -> StoredEvent:
    assert shape.line
    return shape.line


def _project(shape: Sighting) -> str | None:
    return _line(shape).facts.project


def _built_table(key: SightingKey, shape: Sighting) -> Table:
    return _table(TableFacts(key.namespace, key.name, _line(shape).facts.node))


def _table(facts: TableFacts) -> Table:
    node = facts.node or ""
    return Table(node, facts.name, NodeId.of(node).label, NodeId.of(node).kind, facts.namespace, node)
