"""What changed in production's tables and when, from the records of shared state, by the gate's comparison."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from dbt_oci_lineage.answers.gate.comparison import ChangeKind
from dbt_oci_lineage.answers.gate.differences import between_builds
from dbt_oci_lineage.answers.graph.model import Graph, Table
from dbt_oci_lineage.answers.graph.reading import graph_of
from dbt_oci_lineage.events.facts import TableFacts
from dbt_oci_lineage.events.ids import DatasetId, NodeId
from dbt_oci_lineage.events.source_changes import column_changes
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.state.interface import NoSuchTarget
from dbt_oci_lineage.state.shared.lineage import latest_lineage, lines_of
from dbt_oci_lineage.state.shared.objects import Record
from dbt_oci_lineage.state.shared.shapes import Aspect, ShapeKey, TableShape, shapes_in
from dbt_oci_lineage.state.shared.store import Gap, SharedStore
from dbt_oci_lineage.util.reach import closure


class TableChange(NamedTuple):
    table: Table
    column: str | None
    kind: ChangeKind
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
    first_with_digest = {name.digest or name.text: name for name in reversed(period.records)}
    first_ones = store.records(sorted(first_with_digest.values()))
    said: dict[str, dict[ShapeKey, TableShape]] = {}  # by digest
    current: set[str] = set()  # digests that say nothing new
    for name in period.records:
        if name.digest in current or (name.digest in said and not replay.differences(said[name.digest])):
            current.add(name.digest)
            continue
        current.clear()
        is_first = first_with_digest[name.digest or name.text] == name
        if not (record := next(first_ones if is_first else store.records([name]))):
            gaps.append(Gap(name.when, name.when, "A record is corrupt or deleted"))
            continue
        shapes = replay.apply(record, name.when)
        if name.digest and not record.forgotten:
            said[name.digest] = {key: TableShape(shape.value) for key, shape in shapes.items()}
    if not replay.has_seen_tables:
        raise NoSuchTarget(f"Shared state {store} has no lineage of target {target}. Give a --target that has run.")
    return Timeline(replay.changes, sorted(gaps), replay.problems)


class _Replay:
    def __init__(self, target: str | None, shapes: dict[ShapeKey, TableShape]) -> None:
        self.changes: list[PastChange] = []
        self.problems: list[str] = []
        self._target, self._shapes = target, shapes
        self._removed: dict[DatasetId, StoredEvent] = {}  # the last build of each table whose node has gone
        self._added: set[tuple[str | None, str | None]] = set()  # projects' new nodes that have not been built yet

    @property
    def has_seen_tables(self) -> bool:
        return bool(self._shapes or self.changes)

    def differences(self, shapes: Mapping[ShapeKey, TableShape]) -> dict[ShapeKey, TableShape]:
        known = self._shapes
        return {key: shape for key, shape in shapes.items() if key not in known or known[key].value != shape.value}

    def apply(self, record: Record, at: datetime) -> dict[ShapeKey, TableShape]:
        """Note the record's changes, and return all that it says."""
        if record.forgotten:
            self._shapes = {k: s for k, s in self._shapes.items() if _project(s) != record.forgotten}
            self.changes = [change for change in self.changes if change.project != record.forgotten]
        run = record.lineage
        events = [event for event in run.lines if (event.facts.target or run.target) == self._target] if run else []
        shapes = shapes_in(events)
        differing = self.differences(shapes)
        for project in dict.fromkeys(event.facts.project for event in events) if differing else ():
            own = [event for event in events if event.facts.project == project]
            if changes := list(self._changes(project, {k: s for k, s in differing.items() if _project(s) == project})):
                commit = next(filter(None, (event.job.source_code_location.version for event in own)), None)
                self.changes += [PastChange(at, project, commit, each) for each in changes]
        return shapes

    def _changes(self, project: str | None, differing: Mapping[ShapeKey, TableShape]) -> Iterator[TableChange]:
        nodes_key = ShapeKey(Aspect.NODES, "", project or "")
        earlier, listing = self._shapes.get(nodes_key), differing.get(nodes_key)
        if earlier and listing and _event(listing).run_id < _event(earlier).run_id:
            listing = None  # a run of an older commit has ended late, and run ids begin with the time
        for key, shape in differing.items():
            if key.part is Aspect.COLUMNS:
                was, self._shapes[key] = self._shapes.get(key), shape
                if was and shape.source:
                    for each in column_changes(was.value, shape.value):
                        yield TableChange(
                            _table(shape.source), each.column, ChangeKind(each.change), each.before, each.after
                        )
        if earlier and listing:
            self._added |= {(project, node) for node in {*listing.value} - {*earlier.value}}
        builds = {key: shape for key, shape in differing.items() if key.part is Aspect.BUILD}
        yield from self._of_builds(project, builds, earlier, listing)
        if listing:
            self._shapes[nodes_key], nodes = listing, set(listing.value)
            for key, shape in self._builds_of(project).items():
                if _event(shape).facts.node not in nodes:
                    self._removed[DatasetId(key.namespace, key.name)] = _event(self._shapes.pop(key))
                    yield TableChange(_built_table(key, shape), None, ChangeKind.REMOVED)

    def _of_builds(
        self,
        project: str | None,
        builds: Mapping[ShapeKey, TableShape],
        earlier: TableShape | None,
        listing: TableShape | None,
    ) -> Iterator[TableChange]:
        pairs: list[tuple[StoredEvent, StoredEvent]] = []
        by_node = {_event(shape).facts.node: key for key, shape in self._builds_of(project).items()}
        for key, shape in builds.items():
            event, was = _event(shape), self._shapes.get(key)
            node, other = event.facts.node, by_node.get(event.facts.node)
            if not event.facts.did_run:  # `sync` describes code that may not have been built
                if not (was or other):
                    self._shapes[key] = shape
                continue
            if not was and other and not _event(self._shapes[other]).facts.is_other_tenant(event.facts):
                was = self._shapes.pop(other)
                del by_node[node]
                yield TableChange(_built_table(key, shape), None, ChangeKind.MOVED, other.name, key.name)
            elif not was and (other or (project, node) in self._added or (earlier and node not in earlier.value)):
                yield TableChange(_built_table(key, shape), None, ChangeKind.NEW)
            self._shapes[key] = shape
            if was:
                pairs.append((_event(was), event))
        if pairs:
            old, new = zip(*pairs, strict=True)
            nodes = {event.facts.node for event in new}
            old, new = (*old, *self._builds_above(old, new)), (*new, *self._builds_above(new, old))
            match, changes = between_builds(
                self._graph(old), self._graph([*new, *([_event(listing)] if listing else [])])
            )
            for change in changes:
                if (table := match.now.tables[change.impact.table.id]).node in nodes:
                    yield TableChange(table, change.impact.column, change.kind, change.before, change.after)

    def _builds_above(self, events: Sequence[StoredEvent], others: Sequence[StoredEvent]) -> list[StoredEvent]:
        """Return the builds of the tables that only `events` read, and of theirs. They tell what was only renamed."""
        builds = self._removed | {
            DatasetId(*key[1:]): _event(s) for key, s in self._shapes.items() if key.part is Aspect.BUILD
        }
        shared = {table.dataset_id for event in others for table in (*event.facts.inputs, *event.facts.outputs)}

        def read_by(event: StoredEvent) -> set[DatasetId]:
            return {table.dataset_id for table in event.facts.inputs} & builds.keys() - shared

        return [builds[id] for id in closure(set().union(*map(read_by, events)), lambda id: read_by(builds[id]))]

    def _builds_of(self, project: str | None) -> dict[ShapeKey, TableShape]:
        return {k: s for k, s in self._shapes.items() if k.part is Aspect.BUILD and _project(s) == project}

    def _graph(self, events: Iterable[StoredEvent]) -> Graph:
        return graph_of(events, self.problems.append)


def _event(shape: TableShape) -> StoredEvent:
    assert shape.event
    return shape.event


def _project(shape: TableShape) -> str | None:
    return _event(shape).facts.project


def _built_table(key: ShapeKey, shape: TableShape) -> Table:
    return _table(TableFacts(key.namespace, key.name, _event(shape).facts.node))


def _table(facts: TableFacts) -> Table:
    node = facts.node or ""
    return Table(node, facts.name, NodeId.of(node).label, NodeId.of(node).kind, facts.namespace, node)
