"""The types of edited columns, where nothing was built.

sqlglot's annotator often differs from a warehouse in detail, such as the type of a sum. So it is asked about the
baseline's SQL too, where the warehouse's answer is known, and is trusted only as far as it was right there.
"""

import logging
from collections.abc import Mapping

from msgspec.structs import replace
from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify

from dbt_oci_lineage.graph.model import Column, Graph, Table
from dbt_oci_lineage.impact import code, types
from dbt_oci_lineage.impact.logic import Difference, Model
from dbt_oci_lineage.impact.matching import Match

log = logging.getLogger(__name__)


def with_types(match: Match, built: Mapping[str, Table], logic: Mapping[str, Difference]) -> dict[str, Table]:
    """Parents first, since a column's new type may be that of its children too, even through unchanged models."""
    tables = dict(match.merged(built).tables)
    new_types: dict[tuple[str, str], str] = {}  # by table and column
    for id in Graph(tables).parents_first():
        table, before = tables[id], match.before.tables.get(id)
        has_retyped_origin = any(
            (edge.table, edge.column) in new_types for each in table.columns for edge in each.origins
        )
        if not (has_retyped_origin or (id in built and logic.get(id) != Difference())):
            continue
        real = {column.name.lower(): column.type for column in before.columns} if before else {}
        columns = [_passed_on(column, new_types) for column in table.columns]
        if any(column.type is None for column in columns):
            guessed = _annotated(match.latest(id), tables)
            guessed_before = _annotated(match.model(id, False), match.before.tables) if before else {}
            for place, column in enumerate(columns):
                name = column.name.lower()
                likely = _likely_type(real.get(name), guessed_before.get(name), guessed.get(name))
                columns[place] = replace(column, type=column.type or likely)
        tables[id] = replace(table, columns=tuple(columns))
        for column in columns:
            if column.type and not types.is_same(column.type, real.get(column.name.lower()) or column.type):
                new_types[id, column.name] = column.type
    return {id: replace(table, columns=tables[id].columns) for id, table in built.items()}


def _passed_on(column: Column, new_types: Mapping[tuple[str, str], str]) -> Column:
    """With its origin's new type if it is that column unchanged, and with none if it is computed from it."""
    direct = [edge for edge in column.origins if edge.is_direct]
    found = {new_types[edge.table, edge.column] for edge in direct if (edge.table, edge.column) in new_types}
    if not found:
        return column
    if len(found) == 1 and all(edge.kind == "IDENTITY" for edge in direct):
        return replace(column, type=found.pop())
    return replace(column, type=None)


def _annotated(model: Model, tables: Mapping[str, Table]) -> dict[str, str]:
    """The types that it can give, by the column's name in lower case. `tables` holds the parents' columns, by id."""
    if not (tree := model.tree(model.sql)):
        return {}
    dialect = model.rules.dialect
    schema: dict[str, object] = {}
    for id in (table.id for table in (*model.parents, model.table) if table.id in tables):
        if tables[id].has_schema:
            schema[code.marker(id)] = {
                column.name.lower(): _parsed(column.type, dialect) for column in tables[id].columns
            }
    try:
        for table in tree.find_all(exp.Table):
            if table.db in schema:
                table.set("alias", table.args.get("alias") or exp.TableAlias(this=exp.to_identifier(table.name)))
                table.set("this", exp.to_identifier(table.db))
                table.set("db", None)
        for identifier in tree.find_all(exp.Identifier):
            identifier.set("quoted", False)  # so that every name matches in any letter case
        query = qualify(tree, dialect=dialect, schema=schema, validate_qualify_columns=False, quote_identifiers=False)
        query = annotate_types(query, schema=schema, dialect=dialect)
        return _types_of(query, dialect)
    except Exception:  # the columns are then listed as not compared
        log.debug("No types", exc_info=True)
        return {}


def _likely_type(real_old: str | None, guessed_old: str | None, guessed_new: str | None) -> str | None:
    if not real_old or not guessed_new:
        return guessed_new
    if types.is_same(real_old, guessed_new):
        return real_old
    if guessed_old and types.is_same(guessed_old, guessed_new):
        return real_old
    was_right = guessed_old is not None and types.is_same(guessed_old, real_old)
    return guessed_new if was_right or types.family(real_old) != types.family(guessed_new) else None


def _types_of(query: exp.Expr, dialect: str | None) -> dict[str, str]:
    if isinstance(query, exp.SetOperation):  # known only where both sides agree
        left, right = _types_of(query.this, dialect), _types_of(query.expression, dialect)
        others = dict(zip(query.this.named_selects, query.expression.named_selects, strict=False))
        return {
            name.lower(): left[name.lower()]
            for name, other in others.items()
            if left.get(name.lower(), "") == right.get(other.lower())
        }
    if isinstance(query, exp.Subquery):
        return _types_of(query.this, dialect)
    known = (each for each in query.expressions if each.type and not each.type.is_type("unknown", "null"))
    return {each.alias_or_name.lower(): each.type.sql(dialect) for each in known}


def _parsed(written: str | None, dialect: str | None) -> exp.DataType:
    return exp.DataType.build(written or "unknown", dialect=dialect, udt=True)
