"""`impact +NAME`: where a table or a column comes from, and the expressions that make it, which are only shown."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache, lru_cache

from sqlglot import Dialect, Generator, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, build_scope

from dbt_oci_lineage.answers.graph.model import Edge, Graph, Table
from dbt_oci_lineage.answers.impact.reach import UNKNOWN, Impact, Step, Use
from dbt_oci_lineage.answers.impact.subject import Subject
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.lineage.sql.parsing import UnreadableError, parse
from dbt_oci_lineage.lineage.sql.tokens import split
from dbt_oci_lineage.warehouses.adapters import warehouse_for
from dbt_oci_lineage.warehouses.dialect import RULES, DialectRules

log = logging.getLogger(__name__)


def origins_of(asked: Subject, *, with_expressions: bool) -> Impact:
    if asked.column:
        return _of_column(
            asked.graph, asked.table, asked.column, Expressions(asked.graph) if with_expressions else None
        )
    tables = asked.graph.tables
    above = asked.tables_above()
    read: dict[str, set[str]] = defaultdict(set)
    untraced: set[str] = set()
    for table in (asked.table, *above):
        for edge in (*table.influences, *(edge for column in table.columns for edge in column.origins)):
            read[edge.table].add(edge.column)
        if not table.has_column_lineage:
            untraced.update(table.parents)
    uses = [_use(table, read[table.id], is_unknown=table.id in untraced) for table in above]
    steps = [Step(table, None, tuple(tables[id].label for id in table.parents)) for table in (asked.table, *above)]
    return Impact(asked.table, None, upstream=tuple(uses), steps=tuple(steps))


def _of_column(graph: Graph, start: Table, column: str, expressions: "Expressions | None") -> Impact:
    # A table with no column lineage may take the value from any column above it.
    seen: dict[tuple[str, str | None], None] = {(start.id, column): None}  # None stands for any column
    pending = deque(seen)
    steps = []
    while pending:
        id, name = pending.popleft()
        table = graph.tables[id]
        edges = [edge for each in table.columns if each.name == name for edge in each.origins]
        origins: dict[tuple[str, str | None], str] = {
            (edge.table, edge.column): _described(graph, edge) for edge in edges if edge.table in graph.tables
        }
        if name is None or not (table.has_column_lineage or edges):
            origins = {(id, None): f"{graph.tables[id].label} (perhaps any column)" for id in table.parents}
        making = expressions.of(table, name) if expressions and name else ()
        steps.append(Step(table, name, tuple(origins.values()), making))
        pending += [origin for origin in origins if origin not in seen]
        seen |= dict.fromkeys(origins)
    names: dict[str, set[str | None]] = defaultdict(set)
    for id, name in list(seen)[1:]:
        names[id].add(name)
    uses = [_use(graph.tables[id], set(filter(None, held)), is_unknown=None in held) for id, held in names.items()]
    return Impact(start, column, upstream=tuple(uses), steps=tuple(steps))


def _described(graph: Graph, edge: Edge) -> str:
    name = f"{graph.tables[edge.table].label}.{edge.column}"
    return name if edge.is_direct else f"{name} (in a condition)"


def _use(table: Table, names: set[str], *, is_unknown: bool) -> Use:
    columns = tuple(column.name for column in table.columns if column.name in names)
    return Use(table, columns, UNKNOWN if is_unknown else None)


class Expressions:
    def __init__(self, graph: Graph) -> None:
        self._files = {id: node.file for project in graph.projects for id, node in project.nodes.items()}
        self._query = lru_cache(64)(_query)  # the trees of a whole project would take much memory

    def of(self, table: Table, column: str) -> tuple[tuple[str, str | None], ...]:
        """Return each with its file, from the last step to the first. A column that is only copied has none."""
        if not (table.definition and table.definition.sql and table.has_column_lineage):
            return ()
        dialect = warehouse_for(table.definition.adapter or "").rules.dialect
        if not (query := self._query(table.definition.sql, dialect, table.label)):
            return ()
        steps = [(each, self._file(each, table)) for each in _making(query, column.lower(), set())]
        return tuple(dict.fromkeys((_generator(dialect).generate(each, copy=False), file) for each, file in steps))

    def _file(self, expression: exp.Expr, table: Table) -> str | None:
        # dbt puts an ephemeral model into its reader, as a CTE named after it.
        cte = expression.find_ancestor(exp.CTE)
        while cte:
            for unique_id in table.ephemeral_models:
                if cte.alias.lower().endswith(f"__cte__{NodeId.of(unique_id).label.lower()}"):
                    return self._files.get(unique_id)
            cte = cte.find_ancestor(exp.CTE)
        return table.file


@cache
def _generator(dialect: str | None) -> Generator:
    return Dialect.get_or_raise(dialect).generator(comments=False)


def _query(sql: str, dialect: str | None, label: str) -> Scope | None:
    try:
        statements = list(split(sql, dialect))
        return build_scope(parse(statements[-1], RULES.get(dialect) or DialectRules(dialect))) if statements else None
    except (UnreadableError, SqlglotError, RecursionError):
        log.warning("The SQL of %s could not be parsed, so its expressions are not shown.", label)
        return None


def _making(scope: Scope, name: str, seen: set[tuple[int, str]]) -> Iterator[exp.Expr]:
    query = scope.expression
    if (id(query), name) in seen or not isinstance(query, exp.Query):
        return
    seen.add((id(query), name))
    names = [each.lower() for each in scope.outer_columns] or _names(scope)
    if scope.set_operation_scopes:
        for branch in scope.set_operation_scopes:
            yield from _making(branch, _name_in_branch(branch, name, names), seen)
        return
    stars = [each for each in query.selects if each.is_star]
    replaced = [each for star in stars for each in star.find_all(exp.Alias) if each.alias.lower() == name]
    by_name = [each for each in query.selects if each.alias_or_name.lower() == name]
    by_place = query.selects[names.index(name) :][:1] if name in names and not stars else []
    if selected := next(iter(by_place or by_name or replaced), None):
        if not isinstance(selected.unalias(), exp.Column):
            yield selected.unalias()
        columns = [(column.table, column.name.lower()) for column in selected.find_all(exp.Column)]
    else:
        columns = [(star.text("table"), name) for star in stars]
    for qualifier, column in columns:
        for alias, (_, source) in scope.selected_sources.items():
            if isinstance(source, Scope) and qualifier.lower() in ("", alias.lower()):
                yield from _making(source, column, seen)


def _name_in_branch(branch: Scope, name: str, names: list[str]) -> str:
    # The branches of a union line up by position.
    own = _names(branch)
    lines_up = name in names and len(own) == len(names) and "*" not in (*own, *names)
    return own[names.index(name)] if lines_up and name not in own else name


def _names(scope: Scope) -> list[str]:
    # An expression with no alias goes by its place.
    selects = scope.expression.selects if isinstance(scope.expression, exp.Query) else []
    return [each.output_name.lower() or f"#{place}" for place, each in enumerate(selects)]
