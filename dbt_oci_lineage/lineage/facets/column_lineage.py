"""The columnLineage facet: a build's analysis, checked against the columns that really exist."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from openlineage.client.facet_v2 import column_lineage_dataset

from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.lineage.analyzer import Model
from dbt_oci_lineage.lineage.facets.common import facet
from dbt_oci_lineage.lineage.schemas import ColumnsOf
from dbt_oci_lineage.lineage.sql.analysis import DIRECT, Analysis, Origin, Subtype
from dbt_oci_lineage.warehouses.dialect import DialectRules

Uses = frozenset[tuple[Subtype, bool]]  # the kinds of one input's paths, and whether each is masked


def column_lineage(model: Model, columns: ColumnsOf, rules: DialectRules, is_rebuilt: bool) -> Json | None:
    """A table that is not rebuilt may keep columns that today's SQL does not make."""
    analysis = model.analysis
    if analysis is None or analysis.error:
        return None
    real = [{rules.key(c.name): c.name for c in columns(table) or ()} for table in model.named]
    first = [model.named.index(table) for table in model.named]  # a table and its synonym are one

    def input_fields(origins: Iterable[Origin]) -> list[Json]:
        uses: dict[tuple[int, str], set[tuple[Subtype, bool]]] = defaultdict(set)
        for table, column, kind, is_masked in origins:
            name = real[table].get(rules.key(column)) if real[table] else column
            if name:
                uses[first[table], name].add((kind, is_masked))
        return [
            {
                "namespace": model.named[table].namespace,
                "name": model.named[table].name,
                "field": name,
                "transformations": _transformations(frozenset(kinds)),
            }
            for (table, name), kinds in uses.items()
        ]

    names = [column.name for column in columns(model.table) or ()]
    inputs = {name: input_fields(origins) for name, origins in _origins(names, analysis, rules, is_rebuilt)}
    fields = {name: {"inputFields": found} for name, found in inputs.items() if found}
    influences = input_fields(analysis.influences)
    if not fields and not influences:
        return None
    return facet(column_lineage_dataset.ColumnLineageDatasetFacet, fields=fields, dataset=influences or None)


def _origins(
    names: list[str], analysis: Analysis, rules: DialectRules, is_rebuilt: bool
) -> Iterator[tuple[str, tuple[Origin, ...]]]:
    by_key = {rules.key(column.name): column for column in reversed(analysis.columns) if column.name}
    lines_up = is_rebuilt and not analysis.unlisted and len(names) == len(analysis.columns)
    rest = analysis.unlisted[0] if is_rebuilt and len(analysis.unlisted) == 1 else None
    is_all_named = all(column.name for column in analysis.columns)
    names = names or [column.name for column in reversed(by_key.values()) if column.name]
    for place, name in enumerate(names):
        if column := by_key.get(rules.key(name)) or (analysis.columns[place] if lines_up else None):
            yield name, column.origins
        elif rest and is_all_named:
            yield name, rest.origins if rest.table is None else (Origin(rest.table, name),)


@cache
def _transformations(uses: Uses) -> tuple[Json, ...]:
    """The strongest direct use, then each indirect one. A value is masked only if it is on every path."""
    direct = [kind for kind, _ in uses if kind in DIRECT]
    is_masked = all(masked for kind, masked in uses if kind in DIRECT)
    found: list[Json] = []
    if direct:
        found.append({"type": "DIRECT", "subtype": max(direct, key=DIRECT.index), "masking": is_masked})
    for kind in sorted({kind for kind, _ in uses if kind not in DIRECT}):
        masking = {} if (kind, False) in uses else {"masking": True}
        found.append({"type": "INDIRECT", "subtype": kind, **masking})
    return tuple(found)
