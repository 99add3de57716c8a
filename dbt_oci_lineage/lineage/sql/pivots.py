"""The clauses that reshape a table's rows: PIVOT, UNPIVOT, MATCH_RECOGNIZE and Oracle's MODEL."""

from collections.abc import Iterable
from itertools import cycle

from msgspec.structs import replace
from sqlglot import exp

from dbt_oci_lineage.lineage.sql.analysis import CONDITIONAL, Subtype
from dbt_oci_lineage.lineage.sql.operands import function_name
from dbt_oci_lineage.lineage.sql.rewrites import PIVOT_XML
from dbt_oci_lineage.lineage.sql.rows import Field, Item, Rows, Unlisted, through
from dbt_oci_lineage.lineage.sql.scope import Scope
from dbt_oci_lineage.lineage.sql.select_list import select


def pivoted(rows: Rows, pivot: exp.Pivot, outer: Scope) -> Rows:
    scope = replace(outer.nested(), visible=rows, sources=outer.sources, influences=set(rows.influences))
    nodes = (node for part in _parts(pivot) for node in part.walk(prune=lambda node: isinstance(node, exp.Query)))
    mentioned = [node for node in nodes if isinstance(node, exp.Column | exp.Columns)]
    used = Rows(select([c for c in mentioned if c.find_ancestor(exp.Columns) is None], scope)).by_key
    made = list(_unpivot(pivot, scope) if pivot.unpivot else _pivot(pivot, scope))
    group = pivot.args.get("group")
    kept = Rows(select(group.expressions, scope) if group else rows.without(used))
    grouping = frozenset() if pivot.unpivot else through(Subtype.GROUP_BY, kept.origins)
    return Rows((*kept.items, *made), rows.influences | grouping)


def _parts(pivot: exp.Pivot) -> list[exp.Expr]:
    return [*pivot.expressions, *pivot.fields, *(pivot.args.get("using") or ())]


def _pivot(pivot: exp.Pivot, scope: Scope) -> Iterable[Item]:
    is_statement = pivot.this is not None  # DuckDB's PIVOT t ON a USING sum(b)
    keys = pivot.expressions if is_statement else pivot.fields
    totals = (pivot.args.get("using") or []) if is_statement else pivot.expressions
    choosers = scope.trace_all([key.this if isinstance(key, exp.In) else key for key in keys], Subtype.CONDITIONAL)

    def made(total: exp.Expr, name: str | None, key: str | None) -> Field:
        return scope.with_step(Field(name, key, choosers | scope.trace(total, Subtype.AGGREGATION)), total.unalias())

    values = [value for key in keys for value in key.expressions]
    if totals and function_name(totals[0]) == PIVOT_XML:
        return [_xml_column(keys[0], totals, scope)]
    names = pivot.args.get("columns") or []
    if scope.rules.pivot_keeps_quotes:
        is_named = all(isinstance(value, exp.PivotAlias) for value in values)
        names = [_pivot_name(value, total, scope) for value in values for total in totals] if is_named else []
    if not names or any(isinstance(value, exp.Query | exp.PivotAny) for value in values):
        return [Unlisted(origins=choosers.union(*(made(total, None, None).origins for total in totals)))]
    return [made(total, *scope.name(name)) for name, total in zip(names, cycle(totals))]


def _xml_column(key: exp.Expr, totals: list[exp.Expr], scope: Scope) -> Field:
    # PIVOT XML makes one column, which holds the keys as well as the totals.
    columns = _members(key.this)
    name = "_".join([*(scope.name(column)[0] for column in columns), "XML"])
    choosers = scope.trace_all(_subqueries(key), Subtype.CONDITIONAL)
    return Field(name, scope.rules.key(name), choosers | scope.trace_all([*totals, *columns], Subtype.AGGREGATION))


def _subqueries(key: exp.Expr) -> list[exp.Expr]:
    return [part for part in key.iter_expressions() if isinstance(part, exp.Query)]


def _pivot_name(value: exp.Expr, total: exp.Expr, scope: Scope) -> exp.Identifier:
    aliases = filter(None, (value.args["alias"], total.args.get("alias")))
    return exp.Identifier(this="_".join(scope.name(alias)[0] for alias in aliases), quoted=True)


def _unpivot(pivot: exp.Pivot, scope: Scope) -> Iterable[Item]:
    if pivot.this is None:
        label, names, groups = pivot.fields[0].this, _members(pivot.expressions[0]), pivot.fields[0].expressions
    elif into := pivot.args.get("into"):
        label, names, groups = into.this, into.expressions, pivot.expressions
    else:
        label, names, groups = exp.to_identifier("name"), [exp.to_identifier("value")], pivot.expressions
    members = [_members(group.unalias()) for group in groups]
    values = [
        Field(*scope.name(name), Rows(select([m[place] for m in members if place < len(m)], scope)).origins)
        for place, name in enumerate(names)
    ]
    values = [replace(value, origins=through(Subtype.TRANSFORMATION, value.origins)) for value in values]
    labels = [Field(*scope.name(label))]
    return values + labels if pivot.args.get("value_columns_first") else labels + values


def _members(group: exp.Expr) -> list[exp.Expr]:
    return list(group.expressions) if isinstance(group, exp.Tuple) else [group.unnest()]


def matched(rows: Rows, match: exp.MatchRecognize, outer: Scope) -> Rows:
    # Each variable of the pattern is another name for the table.
    variables = {(outer.key(column.parts[0]),) for column in match.find_all(exp.Column) if column.table}
    scope = replace(outer.nested(), visible=rows, sources=dict.fromkeys(variables, rows))
    clauses = match.args
    keys = clauses.get("partition_by") or []
    order = [key.this for key in clauses["order"].expressions] if clauses.get("order") else []
    scope.influence(Subtype.GROUP_BY, keys)
    scope.influence(Subtype.SORT, order)
    scope.influence(Subtype.FILTER, [definition.this for definition in clauses.get("define") or ()])
    has_all_rows = bool(clauses.get("rows")) and clauses["rows"].name.startswith("ALL")
    kept = [*keys, *order] if has_all_rows else keys
    made = Rows(select([*kept, *(m.this for m in clauses.get("measures") or ())], scope))
    rest = rows.without(made.by_key) if has_all_rows else ()
    return Rows((*made.items, *rest), rows.influences | scope.influences)


def modelled(qualify: exp.Expr | None, scope: Scope) -> Rows | None:
    """Return the columns that the select list sees, from the calls that rewrites.py puts in place of a MODEL clause.

    Return None if the query has no such clause.
    """
    parts = list(qualify.this.flatten()) if qualify and isinstance(qualify.this, exp.And) else []
    if not parts or function_name(parts[0]) != "MODEL_CLAUSE":
        return None
    references: dict[tuple[str, ...], Rows] = {}  # other queries, which the rules may read
    reference, source = "", scope
    columns: list[Item] = []
    dimensions, rules = Rows(), []
    for part in parts[1:]:
        name = function_name(part)
        if isinstance(part, exp.Column):
            reference = scope.key(part)
        elif name == "MODEL_QUERY":
            source = replace(scope.nested(), visible=scope.read_subquery(part.expressions[0], scope.beside()))
        elif name == "MODEL_RULES":
            rules = part.expressions
        elif part.expressions:
            made = select(part.expressions[0].expressions, source)
            columns += made
            if name == "MODEL_DIMENSION":
                dimensions = Rows(made)
        if name == "MODEL_MEASURES" and reference:
            references[reference,] = Rows(tuple(columns))
            reference, source, columns = "", scope, []
    rows = Rows(tuple(columns))
    while (updated := _with_rules(rows, rules, dimensions, references, scope)) != rows:  # a rule may read a later one's
        rows = updated
    return rows


def _with_rules(
    rows: Rows, rules: list[exp.Expr], dimensions: Rows, references: dict[tuple[str, ...], Rows], outer: Scope
) -> Rows:
    # A measure keeps the cells that no rule sets, and the dimensions choose those that one does.
    visible = Rows((*rows.items, *(item for reference in references.values() for item in reference.items)))
    scope = replace(outer.nested(), visible=visible, sources=references)
    items = list(rows.items)
    for rule in rules:
        cell = rule.this  # `measure || model_cell(...)`
        origins = scope.trace(rule.expression) | scope.trace(cell.expression) | through(CONDITIONAL, dimensions.origins)
        for place, item in enumerate(items):
            if isinstance(item, Field) and item.key == scope.key(cell.this):
                items[place] = Field(item.name, item.key, item.origins | origins)
    return Rows(tuple(items))
