"""Production's tables and this build's, under ids that they share. CI builds in another schema, so those are dbt's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate.logic import Difference, ModelVersion, difference
from dbt_oci_lineage.answers.graph.edges import TableLineage, once
from dbt_oci_lineage.answers.graph.listing import ProjectListing
from dbt_oci_lineage.answers.graph.model import Graph, Status, Table, built_last
from dbt_oci_lineage.answers.graph.not_run import table_ids
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.project import ProjectNode


@dataclass(frozen=True)
class Side:
    graph: Graph
    ids: Mapping[str, str]  # the shared one, by the graph's own

    @classmethod
    def by_node(cls, graph: Graph) -> "Side":
        return cls(graph, {id: table.node or id for id, table in graph.tables.items()})

    @cached_property
    def tables(self) -> dict[str, Table]:
        return {table.id: table for table in _in_order(self._shared.values())}

    @cached_property
    def shared_graph(self) -> Graph:
        return Graph(self.tables)

    @cached_property
    def declared(self) -> dict[str, tuple[str, str]]:
        """Return each source's schema and name as SQL has them, in lower case. They may be a synonym's."""
        nodes = (node for project in self.graph.projects for node in project.nodes.values())
        return {node.unique_id: (node.relation[0].lower(), node.relation[1].lower()) for node in nodes if node.relation}

    @cached_property
    def models(self) -> dict[str, tuple[Table, list[Table]]]:
        """Return each table with its parents as it read them."""
        written = _in_order(self.graph.tables.values())
        return {self.ids[t.id]: (self._shared[t.id], [self._shared[id] for id in t.parents]) for t in written}

    @cached_property
    def _shared(self) -> dict[str, Table]:
        def lineage(table: Table) -> TableLineage:
            return table.lineage.with_ids(lambda id: self.ids.get(id, id))

        return {
            id: replace(
                table,
                id=self.ids[id],
                parents=tuple(self.ids[parent] for parent in table.parents),
                read_lineage=once(partial(lineage, table)),
                may_have_older_rows=False,
            )
            for id, table in self.graph.tables.items()
        }


class Match:
    def __init__(self, baseline: Graph, current: Graph) -> None:
        self.project: ProjectListing | None = current.projects[-1] if current.projects else None
        self.before = Side.by_node(baseline)
        self._differences: dict[tuple[str, str], Difference] = {}
        self.gone = {
            id: table for id, table in self.before.tables.items() if self.project and has_left(table, self.project)
        }
        # A model whose file was renamed is the same table for as long as it keeps its alias.
        aliases = {table.dataset_id.lower_place[1]: id for id, table in self.gone.items()}
        by_place = {place: id for id, place in self.before.declared.items() if id in self.before.tables}
        by_place |= {table.dataset_id.lower_place: id for id, table in self.before.tables.items() if table.namespace}
        ids = {}
        for id, table in current.tables.items():
            place = table.dataset_id.lower_place
            if not table.node or table.node_id.is_source:
                is_known = table.node in self.before.tables  # if not, CI may have it in another database
                ids[id] = self.before.ids.get(id) or (not is_known and by_place.get(place)) or table.node or id
            elif table.node not in self.before.tables and place[1] in aliases:
                ids[id] = aliases[place[1]]
                self.gone.pop(ids[id], None)
            else:
                ids[id] = table.node
        self.now = Side(self._with_baselines_labels(current), ids)
        self.built = {id: table for id, table in self.now.tables.items() if table.node and table.status is Status.BUILT}
        tables = table_ids(current.tables, self.project) if self.project else {}
        self.ids = {unique_id: ids[id] for unique_id, id in tables.items()}  # a source may stand for a model's table

    def add(self, table: Table, parents: Sequence[Table]) -> None:
        """Take a table that was compiled, and its parents under the names that its SQL has for them."""
        self.now.tables[table.id] = self.built[table.id] = table
        self.now.models[table.id] = table, list(parents)

    @cached_property
    def earlier(self) -> ProjectListing | None:
        """Return this project, as the baseline lists it."""
        return self.before.graph.project(self.project.name if self.project else None)

    @property
    def newly_gone(self) -> list[str]:
        # A baseline keeps the events of a model that was made ephemeral, which is no news in later changes.
        return [id for id, table in self.gone.items() if not (self.earlier and has_left(table, self.earlier))]

    def node(self, id: str) -> ProjectNode:
        """Return the node as this project now has it."""
        return (self.project and self.project.nodes.get(self.unique_id(id))) or ProjectNode("")

    def earlier_node(self, id: str) -> ProjectNode | None:
        table = self.before.tables.get(id)
        return self.earlier.nodes.get(table.node or "") if self.earlier and table else None

    def is_unedited(self, id: str) -> bool:
        """Return whether its code, macros, variables and config are known to be those that production built it from."""
        old, new = (side.tables[id].definition if id in side.tables else None for side in (self.before, self.now))
        return bool(old and new and old.code_hash and old.code_hash == new.code_hash)

    def unique_id(self, id: str) -> str:
        table = self.now.tables.get(id) or self.before.tables.get(id)
        return (table.node or "") if table else id

    def difference(self, old_id: str, new_id: str) -> Difference:
        """Compare the logic of a model in the baseline with that of one in this build."""
        if old_id == new_id and self.is_unedited(new_id):
            return Difference()
        if (old_id, new_id) not in self._differences:
            self._differences[old_id, new_id] = Difference(is_known=False)  # in case its parents lead back to it
            old, new = self.baseline_model(old_id), self.current_model(new_id)
            lost, gained = ({p.id for p in a.parents} - {p.id for p in b.parents} for a, b in ((old, new), (new, old)))
            renames = {was: now for was in lost for now in gained if self._is_renamed(was, now)} | {old_id: new_id}
            words = self.node(new_id).incremental_words
            self._differences[old_id, new_id] = difference(old.with_ids(renames), new, words)
        return self._differences[old_id, new_id]

    def _is_renamed(self, old_id: str, new_id: str) -> bool:
        """Return whether two models have the same columns and logic, so that a reader may take one for the other."""
        old, new = self.before.tables[old_id], self.now.tables.get(new_id)
        if not (new and old.definition and new.definition):
            return False
        has_same_columns = [column.name for column in old.columns] == [column.name for column in new.columns]
        return has_same_columns and self.difference(old_id, new_id) == Difference()

    def baseline_model(self, id: str) -> ModelVersion:
        return self._model(self.before, id)

    def current_model(self, id: str) -> ModelVersion:
        return self._model(self.now, id)

    def latest(self, id: str) -> ModelVersion:
        return self._model(self.now if id in self.built or id not in self.before.tables else self.before, id)

    def _model(self, side: Side, id: str) -> ModelVersion:
        both = [each.tables[id] for each in (self.before, self.now) if id in each.tables]
        places = {part.lower() for t in both for part in t.dataset_id.parts[-3:-1]}
        places |= {(t.definition.target or "").lower() for t in both if t.definition}
        table, parents = side.models[id]
        synonyms = [(side.declared[each.id], each.id) for each in parents if each.id in side.declared]
        return ModelVersion(table, parents, frozenset(places - {""}), synonyms)

    def merged(self, built: Mapping[str, Table]) -> Graph:
        """Return production as it would be: a rebuilt model has its new inputs, and a removed one reads nothing."""
        tables = self.now.tables | self.before.tables
        tables |= {id: replace(t, exposures=(*t.exposures, *tables[id].exposures)) for id, t in built.items()}
        tables |= {id: replace(tables[id], parents=()) for id in self.gone}
        if project := self.project:
            tables = {
                id: replace(table, exposures=project.exposures_of(table.node, table.exposures))
                for id, table in tables.items()
            }
        return Graph(tables)

    def _with_baselines_labels(self, current: Graph) -> Graph:
        # Under `--defer` a model has two tables, so its label in this build would have CI's schema.
        labels = {table.node: table.label for table in self.before.tables.values() if table.node}
        tables = {id: replace(t, label=labels.get(t.node or "", t.label)) for id, t in current.tables.items()}
        return current.with_tables(tables)


def _in_order(tables: Iterable[Table]) -> list[Table]:
    # Of tables that share an id, the last counts: a model before a source that names it, and then the latest built.
    return built_last(sorted(tables, key=lambda table: table.node_id.is_buildable))


def has_left(table: Table, project: ProjectListing) -> bool:
    """Return whether the project built this table, and no longer has its node."""
    node = table.node or ""
    if not (table.definition and (table.definition.project or NodeId.of(node).package) == project.name):
        return False
    return project.is_ephemeral(node) or (node not in project.nodes and node not in project.left_out)
