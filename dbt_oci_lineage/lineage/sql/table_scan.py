"""The tables that a statement reads, from its tokens alone, for when it cannot be parsed."""

import re
from collections.abc import Iterator

from sqlglot import exp

from dbt_oci_lineage.lineage.sql.tokens import NAME, WORD, TokenizedStatement

_NAME = re.compile(rf"(?<!\S){NAME}")
_CTE = re.compile(
    rf"(?<!\S)(?:with|recursive|,) (?P<name>{WORD})(?:\(\d+ [^()]*\)\d+ )?as (?:not )?(?:materialized )?\("
)
_ENDS_FROM = re.compile(
    r"where|(group|order|order_siblings|connect|cluster|distribute|sort)(_by)?|start(_with)?|having|qualify"
    r"|window|limit|offset|fetch|for|union|intersect|except|minus|model|when|returning|into|view|settings|option|;"
)
_NOT_A_TABLE = re.compile(r"select|with|from|values|lateral|table|unnest|only|stream|@.*")


def tables_read(statement: TokenizedStatement) -> Iterator[exp.Table]:
    """A name that may be something else is left out: a CTE's, a function's, or an array of an earlier table."""
    names = {span.start: span for span in map(statement.span, _NAME.finditer(statement.outline))}
    words = [*statement.words, "", ""]
    texts = [token.text.lower() for token in statement.tokens]
    ctes = {texts[statement.span(match, "name").start] for match in _CTE.finditer(statement.outline)}
    aliases: set[str] = set()
    for place in _sources(statement):
        if not (span := names.get(place)) or _NOT_A_TABLE.fullmatch(words[place]):
            continue
        is_call = words[span.stop].startswith(("(", "{", "-"))
        if not is_call and texts[place] not in (ctes if span.stop == place + 1 else ctes | aliases):
            yield statement.table(span)
        alias = span.stop + 1 if words[span.stop] == "as" else span.stop
        aliases.update(texts[alias : alias + 1], [texts[span.stop - 1]])


def _sources(statement: TokenizedStatement) -> Iterator[int]:
    """Yield the places where an item of a FROM clause starts."""
    clauses = [""]  # the one that each open bracket is in; FROM in `extract(day from d)` follows no SELECT
    is_next = False
    for place, word in enumerate(statement.words):
        before = statement.words[place - 1] if place else ""
        starts_item, is_next = is_next, False
        if word in ("[", "{") or (word.startswith("(") and word != "(+)"):
            is_next = starts_item and word.startswith("(")
            clauses.append("from" if is_next else "")
        elif word in ("]", "}") or word.startswith(")"):
            clauses = clauses[:-1] or [""]
        elif before == ".":
            continue
        elif word == "from":
            is_operator = before == "distinct" or statement.words[place + 1 : place + 2] in (["first"], ["last"])
            if not is_operator and (clauses[-1] in ("select", "set") or not place):
                clauses[-1], is_next = "from", True
        elif word == "using" and statement.words[0] == "merge" and clauses == [""]:
            clauses[-1], is_next = "from", True
        elif word in (",", "join"):
            is_next = clauses[-1] == "from" and before != "array"
        elif word in ("select", "set") or (clauses[-1] == "from" and _ENDS_FROM.fullmatch(word)):
            clauses[-1] = word
        elif starts_item:
            yield place
