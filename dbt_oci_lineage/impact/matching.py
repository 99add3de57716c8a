"""Production's tables and this build's, under ids that they share. CI builds in another schema, so those are dbt's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from dbt_oci_lineage.events.project import Node, package
from dbt_oci_lineage.graph.model import Edge, Graph, Project, Status, Table, built_last
from dbt_oci_lineage.impact.logic import Model, place_of


@dataclass(frozen=True)
class Side:
    graph: Graph
    ids: Mapping[str, str]  # the shared one, by the graph's own

    @cached_property
    def tables(self) -> dict[str, Table]:
        return {table.id: table for table in built_last(self._shared.values())}

    @cached_property
    def models(self) -> dict[str, tuple[Table, list[Table]]]:
        """Each with its parents as it read them."""
        written = built_last(self.graph.tables.values())
        return {self.ids[t.id]: (self._shared[t.id], [self._shared[id] for id in t.parents]) for t in written}

    @cached_property
    def _shared(self) -> dict[str, Table]:
        def moved(edges: Iterable[Edge]) -> tuple[Edge, ...]:
            return tuple(replace(edge, table=self.ids.get(edge.table, edge.table)) for edge in edges)

        return {
            id: replace(
                table,
                id=self.ids[id],
                parents=tuple(self.ids[parent] for parent in table.parents),
                influences=moved(table.influences),
                columns=tuple(replace(column, origins=moved(column.origins)) for column in table.columns),
            )
            for id, table in self.graph.tables.items()
        }


class Match:
    def __init__(self, baseline: Graph, current: Graph) -> None:
        self.project: Project | None = current.projects[-1] if current.projects else None
        self.before = Side(baseline, {id: table.node or id for id, table in baseline.tables.items()})
        self.gone = {id: table for id, table in self.before.tables.items() if self._has_left(table)}
        # A model whose file was renamed is the same table for as long as it keeps its alias.
        aliases = {place_of(table)[1]: id for id, table in self.gone.items()}
        ids = {}
        for id, table in current.tables.items():
            is_built_here = table.node and not table.node.startswith("source.")
            name = place_of(table)[1]
            if not is_built_here:
                ids[id] = self.before.ids.get(id) or table.node or id
            elif table.node not in self.before.tables and name in aliases:
                ids[id] = aliases[name]
                self.gone.pop(aliases[name], None)
            else:
                ids[id] = table.node or id
        self.now = Side(self._with_baselines_labels(current), ids)
        self.built = {id: table for id, table in self.now.tables.items() if table.node and table.status is Status.BUILT}

    @cached_property
    def earlier(self) -> Project | None:
        """This project, as the baseline lists it."""
        return self.before.graph.project(self.project.name if self.project else None)

    def node(self, id: str) -> Node:
        """As this project now has it."""
        table = self.now.tables.get(id) or self.before.tables[id]
        return (self.project and self.project.nodes.get(table.node or "")) or Node("")

    def model(self, id: str, is_current: bool) -> Model:
        both = [side.tables[id] for side in (self.before, self.now) if id in side.tables]
        places = {place_of(t)[0] for t in both} | {(t.definition.target or "").lower() for t in both if t.definition}
        return Model(*(self.now if is_current else self.before).models[id], frozenset(places - {""}))

    def latest(self, id: str) -> Model:
        return self.model(id, id in self.built or id not in self.before.tables)

    def merged(self, built: Mapping[str, Table]) -> Graph:
        """Production as it would be. A rebuilt model's inputs are its new ones, and a removed one reads nothing."""
        tables = self.now.tables | self.before.tables
        tables |= {id: replace(t, exposures=(*t.exposures, *tables[id].exposures)) for id, t in built.items()}
        tables |= {id: replace(tables[id], parents=()) for id in self.gone}
        if project := self.project:
            tables = {id: replace(table, exposures=project.exposures_of(table)) for id, table in tables.items()}
        return Graph(tables)

    def _with_baselines_labels(self, current: Graph) -> Graph:
        """Under `--defer` a model has two tables, so its label in this build would have CI's schema."""
        labels = {table.node: table.label for table in self.before.tables.values() if table.node}
        tables = {id: replace(t, label=labels.get(t.node or "", t.label)) for id, t in current.tables.items()}
        return current.with_tables(tables)

    def _has_left(self, table: Table) -> bool:
        project, node = self.project, table.node or ""
        if not (project and table.definition and (table.definition.project or package(node)) == project.name):
            return False
        return project.is_ephemeral(node) or (node not in project.nodes and node not in project.left_out)
