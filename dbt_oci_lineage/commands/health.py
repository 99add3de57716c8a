"""`health`: what is not healthy, grouped by its root cause, and what to build again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from dbt_oci_lineage.graph.model import Graph, RunError, State, Table, Trouble, is_built
from dbt_oci_lineage.graph.not_run import with_every_node
from dbt_oci_lineage.graph.states import is_always_current
from dbt_oci_lineage.impact.subject import subject
from dbt_oci_lineage.util.reach import closure
from dbt_oci_lineage.warehouses.adapters import warehouse_for


@dataclass(frozen=True)
class Unhealthy:
    """A table or an exposure."""

    id: str
    node: str | None
    name: str
    label: str
    owners: tuple[str, ...]
    trouble: Trouble
    exposure_type: str | None = None


@dataclass(frozen=True)
class RootCause:
    table: Table
    own: Unhealthy | None  # None if it has been fixed, and what it held back has not been built since
    held_back: tuple[Unhealthy, ...]

    @property
    def is_only_skipped(self) -> bool:
        """As after a failed hook, or under `--fail-fast`. A skip by a test has a cause to show."""
        if not self.own or self.own.trouble.state is not State.SKIPPED:
            return False
        return not self.own.trouble.cause.startswith(("test.", "unit_test."))


@dataclass(frozen=True)
class Health:
    subject: str | None  # the table or exposure that was asked about
    target: str | None
    tables: int  # that were looked at
    last_built_at: datetime | None
    causes: tuple[RootCause, ...]
    errors: tuple[RunError, ...]
    rerun: Mapping[str, list[str]]  # unique ids, by project
    not_known: tuple[Table, ...]  # no build of them is recorded

    @property
    def unhealthy(self) -> list[Unhealthy]:
        """Root causes first."""
        roots = [cause.own for cause in self.causes if cause.own]
        return [*roots, *(each for cause in self.causes for each in cause.held_back)]

    @property
    def is_healthy(self) -> bool:
        return not (self.causes or self.errors)


def health_of(graph: Graph, name: str | None) -> Health:
    graph = with_every_node(graph)
    ids, readers, label = set(graph.tables), list(graph.readers), None
    if name:
        found = subject(graph, name.strip().removeprefix("+"))
        ids, readers, label = found.ids_above(), [found.reader.key] if found.reader else [], found.table.label
    tables = [graph.tables[id] for id in graph.parents_first() if id in ids]
    unhealthy = [*_tables(graph, tables), *_exposures(graph, readers, is_asked_for=bool(name))]
    projects = {table.project for table in tables}
    errors = tuple(error for error in graph.errors if not name or error.project in projects)
    targets = {table.definition.target for table in tables if table.definition}
    return Health(
        subject=label,
        target=targets.pop() if len(targets) == 1 else None,
        tables=len(tables),
        last_built_at=max((table.built_at for table in tables if table.built_at), default=None),
        causes=_by_root(graph, unhealthy),
        errors=errors,
        rerun=_rerun(graph, tables),
        not_known=tuple(t for t in tables if is_built(t.node) and not t.built_at and t.id not in graph.troubles),
    )


def _tables(graph: Graph, tables: Iterable[Table]) -> Iterator[Unhealthy]:
    for table in tables:
        if trouble := graph.troubles.get(table.id):
            yield Unhealthy(table.id, table.node, table.name, table.label, table.owners, trouble)


def _exposures(graph: Graph, keys: Iterable[str], is_asked_for: bool) -> Iterator[Unhealthy]:
    for key in keys:
        reader, _ = graph.readers[key]
        if (trouble := graph.troubles.get(key)) and (is_asked_for or not reader.is_metric):
            owners = graph.owners_of(reader)
            yield Unhealthy(key, reader.unique_id, reader.name, reader.name, owners, trouble, reader.type or "exposure")


def _by_root(graph: Graph, unhealthy: Iterable[Unhealthy]) -> tuple[RootCause, ...]:
    groups: dict[str, list[Unhealthy]] = defaultdict(list)
    for each in unhealthy:
        groups[each.trouble.root].append(each)
    causes = []
    for root, group in groups.items():
        own = next((each for each in group if each.id == root), None)
        causes.append(RootCause(graph.tables[root], own, tuple(each for each in group if each is not own)))
    # What is still broken comes first, and of that, what holds back the most.
    return tuple(sorted(causes, key=lambda cause: (not cause.own, -len(cause.held_back), cause.table.label)))


def _rerun(graph: Graph, tables: list[Table]) -> dict[str, list[str]]:
    nodes: dict[str | None, dict[str | None, None]] = defaultdict(dict)  # by project
    for table in tables:
        trouble = graph.troubles.get(table.id)
        if not trouble or (trouble.state is State.STALE and is_always_current(table)):
            continue
        if is_built(table.node) and not (trouble.state is State.FAILING and _is_tested_elsewhere(table)):
            for id in closure([table.id], lambda id: _views_dropped_with(graph, id)):
                nodes[graph.tables[id].project][graph.tables[id].node] = None
        else:  # dbt does not build it, but can test it again
            for check in table.checks:
                if check.has_failed and not check.is_freshness:
                    nodes[check.project][check.node] = None
    return {project: list(filter(None, found)) for project, found in nodes.items() if project and any(found)}


def _is_tested_elsewhere(table: Table) -> bool:
    """Another project may test it as a source."""
    return all(check.project != table.project for check in table.checks if check.has_failed)


def _views_dropped_with(graph: Graph, id: str) -> list[str]:
    """On some warehouses, dbt drops the views on a table when it replaces that table."""
    table = graph.tables[id]
    views = [view for view in map(graph.tables.__getitem__, graph.children[id]) if view.kind == "view"]
    if table.kind in ("incremental", "snapshot", "seed"):
        return []
    return [v.id for v in views if v.definition and warehouse_for(v.definition.adapter or "").drops_views]
