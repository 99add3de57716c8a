"""Oracle's MODEL clause, from the calls that rewrites.py puts in its place."""

from dataclasses import replace

from sqlglot import exp

from dbt_oci_lineage.lineage.sql.analysis import CONDITIONAL
from dbt_oci_lineage.lineage.sql.operands import function_name
from dbt_oci_lineage.lineage.sql.rows import Field, Item, Rows, through
from dbt_oci_lineage.lineage.sql.scope import Scope
from dbt_oci_lineage.lineage.sql.select_list import select


def modelled(qualify: exp.Expr | None, scope: Scope) -> Rows | None:
    """The columns that the query's select list sees. None if it has no MODEL clause."""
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
    """A measure keeps the cells that no rule sets, and the dimensions choose those that one does."""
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
