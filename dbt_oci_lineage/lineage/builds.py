"""Models with their schemas, worked out parents first, since a child's SQL is read against its parents' columns."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from graphlib import TopologicalSorter

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.dbt.model import Manifest, NodeResult, Outcome
from dbt_oci_lineage.lineage.analyzer import Model, ModelAnalyzer
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.earlier import EarlierLineage
from dbt_oci_lineage.lineage.naming import NamedTable
from dbt_oci_lineage.lineage.schemas import Columns, SchemaResolver
from dbt_oci_lineage.lineage.sql.analysis import Analysis

log = logging.getLogger(__name__)

_BATCH = 64  # few enough that the first events leave early
BUILT_IN = (None, "table", "view", "incremental", "seed", "snapshot", "materialized_view", "external")


class Build(Struct, frozen=True):
    model: Model
    columns: Mapping[NamedTable, Columns | None]  # of its table and of each input
    fingerprint: str
    is_reported: bool  # its own columns are the warehouse's
    has_table: bool = True  # False if its custom materialization made none of the model's name
    earlier: EarlierLineage | None = None  # of its table, if that may hold more than this SQL tells


class Untraceable(Struct, frozen=True):
    unique_id: str
    error: Exception


Builds = Mapping[str, Build]  # by unique id
Pass = Callable[[Sequence[NodeResult]], list[Build]]


class BuildTracer(Struct, frozen=True):
    manifest: Manifest
    analyzer: ModelAnalyzer
    schemas: SchemaResolver
    earlier_runs: Cache | None = None  # while dbt runs, the source of the types that SQL does not give
    earlier_lineage: Callable[[Model], EarlierLineage | None] = lambda _: None

    def trace(self, results: Sequence[NodeResult], earlier: Builds) -> Iterator[Build | Untraceable]:
        builds, again = dict(earlier), []
        for batch in in_dependency_order(results, self.manifest):
            for build in self._isolating(partial(self._first_pass, builds=builds), batch):
                if isinstance(build, Build):
                    builds[build.model.node.unique_id] = build
                if isinstance(build, Build) and self._needs_second_pass(build.model):
                    again.append(build.model.result)
                else:
                    yield build
        # Analyse these again, now that the columns of the tables which they name are known.
        yield from self._isolating(partial(self._second_pass, builds=builds), again)

    def columns(self, table: NamedTable, builds: Builds) -> Columns | None:
        if (reported := self.schemas.reported(table)) or not table.node or table.is_deferred:
            return reported
        build = builds.get(table.node.unique_id)
        return build.columns[build.model.table] if build else self.schemas.declared(table.node)

    def _needs_second_pass(self, model: Model) -> bool:
        """Return whether it was analysed without the columns of a table that has some."""
        is_traced = model.analysis and not model.analysis.untraced and not model.analysis.unlisted
        others = (table for table in model.unknown if not (table == model.table and is_traced))  # it may read `this`
        return any(table.node or self.schemas.reported(table) for table in others)

    def _first_pass(self, results: Sequence[NodeResult], builds: Builds) -> list[Build]:
        return self._built(list(map(self.analyzer.declared, results)), builds)

    def _second_pass(self, results: Sequence[NodeResult], builds: Builds) -> list[Build]:
        return self._built([builds[result.unique_id].model for result in results], builds)

    def _built(self, models: Sequence[Model], builds: Builds) -> list[Build]:
        analysed = self.analyzer.analysed(models, partial(self.columns, builds=builds))
        return [self._build(model, builds) for model in analysed]

    def _isolating(self, work: Pass, results: Sequence[NodeResult]) -> Sequence[Build | Untraceable]:
        # An error affects only its own model, and if possible only that model's column lineage.
        try:
            return work(results)
        except Exception:
            if len(results) > 1:
                return [build for result in results for build in self._isolating(work, [result])]
            log.debug("No analysis of %s", results[0].unique_id, exc_info=True)
            failed = Analysis(error="Its analysis failed because of a bug in dbt-oci.")
        try:
            return [self._build(replace(self.analyzer.declared(results[0]), analysis=failed), {})]
        except Exception as error:
            return [Untraceable(results[0].unique_id, error)]

    def _build(self, model: Model, builds: Builds) -> Build:
        if model.analysis and not model.analysis.error:
            named = {table for each in (model, *model.other_batches) for table in each.named}
            # A parent that the SQL does not name may be no table at all, or be in another schema.
            inputs = (table for table in model.inputs if table in named or not self.schemas.lacks(table))
            model = replace(model, inputs=tuple(inputs))
        before = self.earlier_lineage(model)
        tables = dict.fromkeys((*model.inputs, model.table, *(before.tables if before else ())))
        columns = {table: self.columns(table, builds) for table in tables}
        key = fingerprint(model, self.manifest, builds)
        is_reported = self.schemas.reported(model.table) is not None
        if model.result.outcome is Outcome.COMPLETE and not is_reported:
            inferred = self.schemas.inferred(model.node, model.analysis, [columns[table] for table in model.named])
            earlier = self.earlier_runs.get(key, Columns) if self.earlier_runs else None
            has_same_names = earlier and inferred and [c.name for c in earlier] == [c.name for c in inferred]
            columns[model.table] = earlier if has_same_names else inferred
        is_custom = model.node.materialized not in BUILT_IN and model.result.outcome is Outcome.COMPLETE
        has_no_table = not is_reported and is_custom and (model.writes_elsewhere or self.schemas.lacks(model.table))
        return Build(model, columns, key, is_reported, not has_no_table, before)


def in_dependency_order(results: Sequence[NodeResult], manifest: Manifest) -> Iterator[list[NodeResult]]:
    """Yield the results in batches whose members do not depend on each other."""
    by_id = {result.unique_id: result for result in results}
    parents = {uid: {parent.unique_id for parent in manifest.ancestors(manifest.nodes[uid])} for uid in by_id}
    order = TopologicalSorter({uid: sorted(ancestors & by_id.keys()) for uid, ancestors in parents.items()})
    order.prepare()
    while ready := order.get_ready():
        for start in range(0, len(ready), _BATCH):
            yield [by_id[uid] for uid in ready[start : start + _BATCH]]
        order.done(*ready)


def fingerprint(model: Model, manifest: Manifest, builds: Builds) -> str:
    """Return a hash that changes with the model's code or config, and with that of any ancestor that was built."""
    node, table = model.node, model.table
    parents = [
        builds[p.unique_id].fingerprint if p.unique_id in builds else p.checksum for p in manifest.ancestors(node)
    ]
    facts = repr((table.namespace, table.name, model.result.code, node.checksum, node.config, parents))
    return hashlib.sha256(facts.encode(errors="replace")).hexdigest()
