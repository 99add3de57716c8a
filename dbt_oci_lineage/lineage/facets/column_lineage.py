"""The columnLineage facet: a build's analysis, checked against the columns that really exist."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from typing import NamedTuple

from openlineage.client.facet_v2 import column_lineage_dataset

from dbt_oci_lineage.events.facets import OLDER_ROWS, Json
from dbt_oci_lineage.lineage.analyzer import Model
from dbt_oci_lineage.lineage.earlier import ColumnUse, EarlierLineage
from dbt_oci_lineage.lineage.facets.common import facet
from dbt_oci_lineage.lineage.naming import NamedTable
from dbt_oci_lineage.lineage.schemas import ColumnsOf
from dbt_oci_lineage.lineage.sql.analysis import DIRECT, Analysis, Origin, Subtype
from dbt_oci_lineage.warehouses.dialect import DialectRules

Paths = frozenset[tuple[Subtype, bool]]  # the kinds of one input's paths, and whether each is masked


class Uses(NamedTuple):
    """How a table uses its inputs."""

    by_column: Mapping[str, tuple[ColumnUse, ...]]
    influences: tuple[ColumnUse, ...]

    def all(self) -> Iterator[ColumnUse]:
        return chain(self.influences, *self.by_column.values())


def uses_in(model: Model, columns: ColumnsOf, rules: DialectRules, *, is_rebuilt: bool) -> Uses:
    # A table that is not rebuilt may have columns that today's SQL does not make, so they go by name alone.
    names = [column.name for column in columns(model.table) or ()]
    by_column: dict[str, tuple[ColumnUse, ...]] = {}
    influences: tuple[ColumnUse, ...] = ()
    for each in (model, *model.other_batches):
        if each.analysis and not each.analysis.error:
            for name, origins in _origins(names, each.analysis, rules, is_rebuilt=is_rebuilt):
                by_column[name] = by_column.get(name, ()) + _uses(origins, each)
            influences += _uses(each.analysis.influences, each)
    return Uses(by_column, influences)


def with_older_rows(uses: Uses, earlier: EarlierLineage, names: Iterable[str], *, keeps_rows: bool) -> Uses:
    """Add the origins of values that earlier builds left in the table."""
    by_column = dict(uses.by_column)
    for name in names:
        kept = (use for use in earlier.columns.get(name, ()) if keeps_rows or use.is_of_older_rows)
        by_column[name] = by_column.get(name, ()) + tuple(use._replace(is_of_older_rows=True) for use in kept)
    return uses._replace(by_column=by_column)


def with_what_a_build_saw(uses: Uses, earlier: EarlierLineage, names: Iterable[str], *, is_same_code: bool) -> Uses:
    """Add the columns that a compile lacks and a build made, or with the same code, their other origins."""

    def fuller(now: tuple[ColumnUse, ...], before: tuple[ColumnUse, ...]) -> tuple[ColumnUse, ...]:
        before = tuple(use for use in before if not use.is_of_older_rows)
        return before if is_same_code and {use[:2] for use in now} < {use[:2] for use in before} else now

    by_column = {}
    for name in names:
        before = earlier.columns.get(name, ())
        by_column[name] = fuller(uses.by_column[name], before) if name in uses.by_column else before
    return Uses(by_column, fuller(uses.influences, earlier.influences))


def existing(uses: Uses, columns: ColumnsOf, rules: DialectRules) -> Uses:
    """Spell each input column as its table does, and leave out those that the table lacks."""

    @cache
    def spellings(table: NamedTable) -> dict[str, str]:
        return {rules.key(column.name): column.name for column in columns(table) or ()}

    def checked(given: Iterable[ColumnUse]) -> Iterator[ColumnUse]:
        for use in given:
            real = spellings(use.table)
            if name := real.get(rules.key(use.column)) if real else use.column:
                yield use if name == use.column else use._replace(column=name)

    by_column = {name: tuple(checked(given)) for name, given in uses.by_column.items()}
    return Uses({name: kept for name, kept in by_column.items() if kept}, tuple(checked(uses.influences)))


def column_lineage(uses: Uses) -> Json | None:
    fields = {name: {"inputFields": _input_fields(of_column)} for name, of_column in uses.by_column.items()}
    if not fields and not uses.influences:
        return None
    influences = _input_fields(uses.influences) or None
    return facet(column_lineage_dataset.ColumnLineageDatasetFacet, fields=fields, dataset=influences)


def _uses(origins: Iterable[Origin], model: Model) -> tuple[ColumnUse, ...]:
    return tuple(ColumnUse(model.named[o.table], o.column, o.kind, o.is_masked) for o in origins)


def _origins(
    names: list[str], analysis: Analysis, rules: DialectRules, *, is_rebuilt: bool
) -> Iterator[tuple[str, tuple[Origin, ...]]]:
    by_key = {rules.key(column.name): column for column in reversed(analysis.columns) if column.name}
    lines_up = not analysis.unlisted and len(names) == len(analysis.columns)
    rest = analysis.unlisted[0] if is_rebuilt and len(analysis.unlisted) == 1 else None
    is_all_named = all(column.name for column in analysis.columns)
    names = names or [column.name for column in reversed(by_key.values()) if column.name]
    lines_up = lines_up and (is_rebuilt or _agrees_wherever_named(names, analysis, rules))
    for place, name in enumerate(names):
        if column := by_key.get(rules.key(name)) or (analysis.columns[place] if lines_up else None):
            yield name, column.origins
        elif rest and is_all_named:
            yield name, rest.origins if rest.table is None else (Origin(rest.table, name),)


def _agrees_wherever_named(names: list[str], analysis: Analysis, rules: DialectRules) -> bool:
    """Return whether the table differs from the SQL only where the warehouse has to make up a name."""
    repeats = Counter(column.name for column in analysis.columns)
    pairs = zip(names, analysis.columns, strict=True)
    return all(rules.key(name) == rules.key(c.name) for name, c in pairs if c.name and repeats[c.name] == 1)


def _input_fields(uses: Iterable[ColumnUse]) -> list[Json]:
    paths: dict[tuple[NamedTable, str], tuple[set[tuple[Subtype, bool]], ...]] = defaultdict(lambda: (set(), set()))
    for table, column, kind, is_masked, is_of_older_rows in uses:
        paths[table, column][is_of_older_rows].add((kind, is_masked))
    return [
        {
            "namespace": table.namespace,
            "name": table.name,
            "field": column,
            "transformations": _transformations(frozenset(now), frozenset(older)),
        }
        for (table, column), (now, older) in paths.items()
    ]


@cache
def _transformations(now: Paths, older: Paths) -> tuple[Json, ...]:
    # Older rows are mentioned only if they show more of the input than today's do.
    current = _described(now)
    if older and _exposure(older) > _exposure(now):
        return (*current, *(each | {"description": OLDER_ROWS} for each in _described(older)))
    return current


def _exposure(paths: Paths) -> int:
    return max((3 if kind in DIRECT and not masked else 1 if masked else 2 for kind, masked in paths), default=0)


def _described(paths: Paths) -> tuple[Json, ...]:
    """Return the strongest direct use, then each indirect one. A value is masked only if it is on every path."""
    direct = [kind for kind, _ in paths if kind in DIRECT]
    is_masked = all(masked for kind, masked in paths if kind in DIRECT)
    described: list[Json] = []
    if direct:
        described.append({"type": "DIRECT", "subtype": max(direct, key=DIRECT.index), "masking": is_masked})
    for kind in sorted({kind for kind, _ in paths if kind not in DIRECT}):
        masking = {} if (kind, False) in paths else {"masking": True}
        described.append({"type": "INDIRECT", "subtype": kind, **masking})
    return tuple(described)
