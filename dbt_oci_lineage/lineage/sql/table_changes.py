"""Statements that move a table's rows with no query: renames, swaps, and Oracle's exchange of a partition."""

import re

from sqlglot import exp

from dbt_oci_lineage.lineage.sql.tokens import NAME, TokenizedStatement

_ALTER = rf"alter (?:materialized )?(?:table|view) (?:if exists )?(?P<table>{NAME})"
_ALTER_RENAME = re.compile(rf"{_ALTER}rename to (?P<other>{NAME})$")
_RENAME = re.compile(rf"(?:^rename (?:table )?|, )(?P<table>{NAME})to (?P<other>{NAME})")
_SWAP = re.compile(rf"{_ALTER}swap with (?P<other>{NAME})$")
_EXCHANGE = re.compile(rf"{_ALTER}exchange (?:sub)?partition .*?with table (?P<other>{NAME})")
_SPARE = "swap in progress"


def renames(statement: TokenizedStatement) -> list[tuple[exp.Table, exp.Table]]:
    """Return each old name with its new one, in order."""
    if match := _ALTER_RENAME.match(statement.outline):
        old, new = _tables(statement, match)
        for part in ("db", "catalog"):  # it stays in its schema
            new.set(part, new.args.get(part) or (old.args.get(part) and old.args[part].copy()))
        return [(old, new)]
    if match := _SWAP.match(statement.outline):
        one, other = _tables(statement, match)
        spare = exp.table_(_SPARE, quoted=True)
        return [(one, spare), (other, one), (spare, other)]
    if statement.outline.startswith("rename "):
        return [_tables(statement, match) for match in _RENAME.finditer(statement.outline)]
    return []


def exchange_as_insert(statement: TokenizedStatement) -> exp.Insert | None:
    """EXCHANGE PARTITION has the lineage of an INSERT of all the other table's columns."""
    if not (match := _EXCHANGE.match(statement.outline)):
        return None
    partitioned, other = _tables(statement, match)
    return exp.Insert(this=partitioned, expression=exp.select("*").from_(other))


def _tables(statement: TokenizedStatement, match: re.Match[str]) -> tuple[exp.Table, exp.Table]:
    return statement.table(statement.span(match, "table")), statement.table(statement.span(match, "other"))
