"""The `exclude` setting: which tables and jobs it covers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from typing import NamedTuple

from dbt_oci_lineage.events.event import RunEvent, without_datasets
from dbt_oci_lineage.events.facts import JobFacts, NodeFacts, TableFacts, Tag
from dbt_oci_lineage.events.ids import NodeId, ResourceType
from dbt_oci_lineage.events.privacy.pruning import Mentions, without_mentions
from dbt_oci_lineage.events.secrets.passwords import MASK
from dbt_oci_lineage.events.stored import AnyEvent
from dbt_oci_lineage.settings.values import Pattern
from dbt_oci_lineage.util.reach import closure


class _Flow(NamedTuple):
    """What a job or a node reads and writes."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Exclusion:
    """Decides which tables are excluded.

    An event may name a table without its tags, so what is learned of each table holds for all later events.

    Tables and dbt's nodes are both known by an id. A node and its table are excluded together.
    """

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self.tables_met: set[str] = set()  # excluded tables that were in some event
        self.withheld: dict[str, str] = {}  # texts, each with the excluded name that it mentions
        self.follows_data = any(pattern.has_downstream for pattern in patterns)
        self.needs_only_names = not (self.follows_data or any(pattern.kind for pattern in patterns))
        self._excludes_others = False
        self._built_here: set[str] = set()  # nodes
        self._matched: dict[Pattern, set[str]] = {pattern: set() for pattern in patterns}
        self._names: dict[str, str] = {}  # of every table
        self._same: dict[str, set[str]] = defaultdict(set)  # a node's tables, and a table's nodes
        self._flows: dict[str, _Flow] = {}  # by job or node
        self._of_tests: set[str] = set()  # tables of failures, whose names hold those of other tables
        self._excluded: set[str] = set()
        self._mentions = Mentions((), (), ())
        self._is_current = False

    @property
    def unmatched(self) -> tuple[Pattern, ...]:
        """Return the patterns that match nothing, or none before any table is known, as after a parse error."""
        if not self._names or self._excludes_others:
            return ()
        return tuple(pattern for pattern, ids in self._matched.items() if not ids)

    def _learn_tables(self, tables: Iterable[TableFacts]) -> None:
        for table in tables:
            id = _id(table.namespace, table.name)
            self._match(id, table.tags, table.node, table.name)
            if id not in self._names or (table.node and table.node not in self._same[id]):
                self._names[id], self._is_current = table.name, False
                if table.node:
                    self._same[id].add(table.node)
                    self._same[table.node].add(id)

    def learn_nodes(self, nodes: Iterable[NodeFacts]) -> None:
        if not self._matched:
            return
        for each in nodes:
            self._match(each.node, each.tags, each.node)
            self._learn_tables(TableFacts(namespace, name, each.node) for namespace, name in each.tables)
            self._note_flow(each.node, _Flow(each.parents, (each.node,)))

    def _learn(self, job: str, facts: JobFacts, *, is_old: bool = False) -> None:
        if not self._matched:
            return
        self._learn_tables((*facts.inputs, *facts.outputs))
        self.learn_nodes(facts.project_nodes)
        if facts.node:
            self._match(facts.node, facts.tags, facts.node)
        if facts.is_check:
            self._of_tests.update(_ids(facts.outputs))
        if facts.outputs and not (is_old and job in self._flows):
            self._note_flow(job, _Flow(_ids(facts.inputs), _ids(facts.outputs)))

    def learn_event(self, event: AnyEvent, *, is_old: bool = False) -> None:
        # An old event does not replace what a newer one has said that its job reads and writes.
        self._learn(_job(event), event.facts, is_old=is_old)

    def learn_flow(self, event: AnyEvent) -> None:
        """Learn what its job reads and writes, and none of its tags."""
        inputs = tuple(TableFacts(table.namespace, table.name) for table in event.facts.inputs)
        outputs = tuple(TableFacts(table.namespace, table.name) for table in event.facts.outputs)
        self._learn(_job(event), JobFacts(kind=event.facts.kind, inputs=inputs, outputs=outputs))

    def exclude_what_others_build(self, own_nodes: Iterable[str]) -> None:
        """Exclude other projects' tables, since their tags are not known and any of them might match."""
        self._built_here = {node for node in own_nodes if not NodeId.of(node).is_source}
        self._excludes_others, self._is_current = True, False

    def has_node(self, unique_id: str) -> bool:
        self._update()
        return unique_id in self._excluded

    def has_table(self, namespace: str, name: str) -> bool:
        self._update()
        globs = (pattern.name for pattern in self._matched if not pattern.kind)
        return _id(namespace, name) in self._excluded or any(_matches_name(name, glob) for glob in globs)

    def is_named_in(self, text: str, allowed: Iterable[str]) -> bool:
        """Return whether the text names an excluded table, other than as a part of these names."""
        self._update()
        return bool(self._matched and self._mentions.spans(text, allowed))

    def apply(self, event: RunEvent) -> RunEvent | None:
        """Filter an event that it has learned. Return None if the job itself is excluded."""
        if not self._matched:
            return event
        self._update()
        self.tables_met |= self._excluded.intersection(_ids((*event.facts.inputs, *event.facts.outputs)))
        if self._is_excluded_job(event):
            return None
        return without_mentions(without_datasets(event, self.has_table), self._mentions, self.withheld)

    def _match(self, id: str, tags: Sequence[Tag], node: str | None, name: str | None = None) -> None:
        for pattern, ids in self._matched.items():
            if id not in ids and _matches(pattern, tags, node, name):
                ids.add(id)
                self._is_current = False

    def _note_flow(self, owner: str, flow: _Flow) -> None:
        if self._flows.get(owner) != flow:
            self._flows[owner] = flow
            if self.follows_data:
                self._is_current = False

    def _update(self) -> None:
        if self._is_current:
            return
        readers: dict[str, list[str]] = defaultdict(list)
        for flow in self._flows.values() if self.follows_data else ():
            for id in flow.inputs:
                readers[id] += flow.outputs
        unknown = [id for id in self._names if not self._is_built_here(id)] if self._excludes_others else []
        self._excluded = closure(chain(unknown, *self._matched.values()), self._same.__getitem__)
        followed = [ids for pattern, ids in self._matched.items() if pattern.has_downstream]
        self._excluded |= closure(chain(unknown, *followed), lambda id: [*self._same[id], *readers[id]])
        excluded = [name for id in self._excluded for name in self._names_of(id)]
        others = [name for id in self._names.keys() - self._excluded - self._of_tests for name in self._names_of(id)]
        self._mentions = Mentions(excluded, [pattern.name for pattern in self._matched if not pattern.kind], others)
        self._is_current = True

    def _is_built_here(self, id: str) -> bool:
        return id in self._of_tests or not self._built_here.isdisjoint(self._same[id])

    def _names_of(self, id: str) -> list[str]:
        """Return a table's own name, and dbt's names for it."""
        if id in self._names:
            return [self._names[id], *(name for node in self._same[id] for name in self._names_of(node))]
        node = NodeId.of(id)
        return [node.name] if node.may_have_table else []

    def _is_excluded_job(self, event: RunEvent) -> bool:
        facts = event.facts
        if facts.retires:
            return False
        if facts.node in self._excluded:
            return True
        # A failed run has no outputs, so they are those that the job is known to write.
        written = self._flows[_job(event)].outputs if _job(event) in self._flows else ()
        if written and self._excluded.issuperset(written[:1] if event.is_ours and not facts.is_check else written):
            return True
        # The tests on one table have it first, and only lose the others.
        tested = facts.inputs[:1] if facts.node and facts.node_id.kind is not ResourceType.TEST else facts.inputs
        return facts.is_check and not self._excluded.isdisjoint(_ids(tested))


def _matches(pattern: Pattern, tags: Sequence[Tag], node: str | None, name: str | None) -> bool:
    if pattern.kind == "package":
        return bool(node) and _is_like(NodeId.of(node).package, pattern.name)
    if pattern.kind == "tag":
        values = [tag.value for tag in tags if _is_like(tag.key, pattern.name)]
        if pattern.value is None:
            return any(value != "false" for value in values)
        # A meta value may be a list, which an event holds as JSON. One that is masked may be any value.
        items = [item for value in values if value.startswith("[") for item in re.findall(r'"([^"]*)"', value)]
        return any(MASK in value or _is_like(value, pattern.value) for value in (*values, *items))
    return name is not None and _matches_name(name, pattern.name)


def _matches_name(name: str, glob: str) -> bool:
    # A glob may leave out the first parts of a name, as SQL may.
    return _is_like(name, glob) or _is_like(name, f"*.{glob}")


def _is_like(text: str, glob: str) -> bool:
    return text.lower() == glob.lower() or fnmatchcase(text.lower(), glob.lower())


def _id(namespace: str, name: str) -> str:
    return f" {namespace} {name.lower()}"  # the first space keeps it apart from a node's id


def _ids(tables: Iterable[TableFacts]) -> tuple[str, ...]:
    return tuple(_id(table.namespace, table.name) for table in tables)


def _job(event: AnyEvent) -> str:
    return f"{event.job_namespace} {event.job_key}"
