"""A project as its latest invocation saw it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.project import Leftover, ProjectFacet, ProjectNode, Reader, SourceChange
from dbt_oci_lineage.util.reach import closure


@dataclass(frozen=True)
class ProjectListing:
    """A project as its latest invocation saw it, whether or not its nodes ran."""

    name: str
    nodes: Mapping[str, ProjectNode]
    exposures: Mapping[str, tuple[Exposure, ...]]  # by the node that they read
    left_out: frozenset[str]  # nodes that another target may have
    code_readers: Mapping[str, tuple[Exposure, ...]] | None = None  # tests, hooks and functions, if they are known
    checks: frozenset[str] | None = None  # its tests, and its sources with freshness, if they are known
    exposure_owners: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    exposure_tags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    exposure_labels: Mapping[str, str] = field(default_factory=dict)
    leftovers: tuple[Leftover, ...] = ()
    target: str | None = None
    at: datetime | None = None  # when that invocation ended
    source_changes: tuple[SourceChange, ...] = ()
    code_hashes: Mapping[str, str] | None = None  # of its data tests and its own hooks, if they are known
    test_sql: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, facet: ProjectFacet, name: str, target: str | None, at: datetime) -> "ProjectListing":
        return cls(
            name=name,
            nodes={node.unique_id: node for node in facet.nodes},
            exposures=_by_node(facet.readers),
            left_out=facet.left_out,
            code_readers=None if facet.code_readers is None else _by_node(facet.code_readers),
            checks=facet.checks,
            exposure_owners=facet.exposure_owners,
            exposure_tags=facet.exposure_tags,
            exposure_labels=facet.exposure_labels,
            leftovers=facet.leftovers,
            target=target,
            at=at,
            source_changes=facet.source_changes,
            code_hashes=facet.code_hashes,
            test_sql=facet.test_sql,
        )

    @property
    def is_detailed(self) -> bool:
        """Return whether it says which code reads each node, and where each node is configured to be."""
        return self.code_readers is not None

    def upstream(self, unique_id: str | None) -> set[str]:
        """Return the node's parents, and theirs for as long as they are ephemeral."""
        node = self.nodes.get(unique_id or "")
        above = closure(
            node.parents if node else (), lambda id: self.nodes[id].parents if self.is_ephemeral(id) else ()
        )
        return above & self.nodes.keys()

    def is_ephemeral(self, unique_id: str) -> bool:
        return unique_id in self.nodes and self.nodes[unique_id].materialized == "ephemeral"

    def exposures_of(self, unique_id: str | None, recorded: Iterable[Exposure]) -> tuple[Exposure, ...]:
        """Return today's exposures of a table whose events may be older. One that reads it through a source stays."""
        kept = [
            exposure
            for exposure in recorded
            if exposure.unique_id in self._by_source or NodeId.of(exposure.unique_id).package not in self._packages
        ]
        current = self.exposures.get(unique_id or "", ())
        by_id = {exposure.unique_id or exposure: exposure for exposure in (*kept, *current)}
        return tuple(by_id.values())

    @cached_property
    def tested_nodes(self) -> dict[str, str]:
        """Return the one node under which each test is listed until it has run: of those it reads, the lowest."""
        read: dict[str, list[str]] = defaultdict(list)
        for node, readers in (self.code_readers or {}).items():
            for reader in readers:
                read[reader.key].append(node)
        return {
            test: next((node for node in nodes if not any(node in self.upstream(each) for each in nodes)), nodes[0])
            for test, nodes in read.items()
        }

    @cached_property
    def _packages(self) -> set[str]:
        return {self.name, *(node.node_id.package for node in self.nodes.values())}

    @cached_property
    def _by_source(self) -> set[str | None]:
        return {
            e.unique_id for node, exposures in self.exposures.items() if NodeId.of(node).is_source for e in exposures
        }


def _by_node(readers: Iterable[Reader]) -> dict[str, tuple[Exposure, ...]]:
    by_node: dict[str, tuple[Exposure, ...]] = defaultdict(tuple)
    for reader in readers:
        by_node[reader.node] += (Exposure.of(reader),)
    return dict(by_node)
