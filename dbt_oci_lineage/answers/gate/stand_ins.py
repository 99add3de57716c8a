"""SQL with a query of typed nulls in place of each table, which a warehouse can check with no table and no row."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from dbt_oci_lineage.lineage.sql.tokens import WORD, TokenizedStatement, split
from dbt_oci_lineage.util.reach import closure

_QUALIFIED_NAME = re.compile(rf'(?<!\. )(?<!\S)(?:{WORD}(?:\. {WORD})+|" )')
_NOT_AN_ALIAS = re.compile(
    r"\W.*|where|on|using|join|inner|left|right|full|cross|natural|outer|asof|positional|semi|anti|lateral|select"
    r"|group_by|order_by|having|qualify|window|limit|offset|fetch|for|union|intersect|except|minus|with"
    r"|pivot|unpivot|connect_by|start_with|model|match_recognize|tablesample|sample|(?:sub)?partition"
    r"|start|connect|order|order_siblings_by|versions"
)
_NO_SEQUENCE_WITH = ("distinct", "unique", "group_by", "order_by", "union", "intersect", "minus")
_STARTS_TABLES = ("from", "join", "straight_join", "pivot", "unpivot", "table")
_ENDS_TABLES = ("select", "where", "group_by", "order_by", "having", "qualify", "window")


class _NameInSql(NamedTuple):
    start: int  # in the text
    end: int
    text: str  # to put there


def with_stand_ins(sql: str, dialect: str | None, stand_in: Callable[[Sequence[str]], str | None]) -> str:
    # `stand_in` gives the query for the parts of a table's name, or None to leave the name as it is. Each goes where
    # the name was, since Oracle refuses a WITH inside another WITH.
    parts, done = [], 0
    for statement in split(sql, dialect):
        for name in _replacements(statement, stand_in):
            parts += [sql[done : name.start], name.text]
            done = name.end
    return "".join([*parts, sql[done:]])


def without_sequences(sql: str, dialect: str | None) -> str:
    """Put a number for each `keys.nextval` where a table may have one. No query that is only described may."""
    statement = next(split(sql, dialect), None) if re.search(r"(?i)(?:next|curr)val", sql) else None
    if not statement or not (outer := _main_select(statement.words)):
        return sql
    words, callers = statement.words, statement.callers
    if any(words[place] in _NO_SEQUENCE_WITH for place in outer):
        return sql
    start, end = outer[0], next((place for place in outer if words[place] == "from"), len(words))
    subqueries = {callers[place] for place in range(start + 1, end) if words[place] == "select"}
    for match in reversed(list(_QUALIFIED_NAME.finditer(statement.outline))):
        span = statement.span(match)
        first, last = statement.tokens[span.start], statement.tokens[span.stop - 1]
        is_sequence = first is not last and last.text.lower() in ("nextval", "currval")
        around = closure([span.start], lambda place: [c] if (c := callers[place]) is not None and c < place else [])
        if is_sequence and start < span.start < end and subqueries.isdisjoint(around):
            is_whole = span.start in outer and {words[span.start - 1], words[span.stop]} <= {"select", ",", "from"}
            number = "cast(null as number)" + f" as {last.text}" * is_whole
            sql = sql[: first.start] + number + sql[last.end + 1 :]
    return sql


def _main_select(words: Sequence[str]) -> list[int]:
    """Return the places of the main query's own words, from its `select` on. All of it may be in brackets."""
    depths = list(accumulate(word.startswith("(") - word.startswith(")") - (word == "(+)") for word in words))
    starts = [place for place, word in enumerate(words) if word == "select"]
    own = (start for start in starts if not any(word[0] != ")" for word in words[_end_of(start, depths) :]))
    if (start := next(own, None)) is None:
        return []
    return [place for place in range(start, _end_of(start, depths)) if depths[place] == depths[start]]


def _end_of(start: int, depths: Sequence[int]) -> int:
    return next((place for place in range(start, len(depths)) if depths[place] < depths[start]), len(depths))


def _replacements(
    statement: TokenizedStatement, stand_in: Callable[[Sequence[str]], str | None]
) -> Iterator[_NameInSql]:
    words, tables = [*statement.words, ";", ";"], _places_of_tables(statement.words)
    for match in _QUALIFIED_NAME.finditer(statement.outline):
        span = statement.span(match)
        tokens = statement.tokens[span][::2]
        # BigQuery quotes all of `a.b.c` at once.
        parts = tokens[0].text.split(".") if len(tokens) == 1 else [token.text for token in tokens]
        following = words[span.stop]
        if span.start in tables:
            if len(parts) > 1 and not following.startswith(("(", "@")) and (query := stand_in(parts)):
                has_alias = following == '"' or not _NOT_AN_ALIAS.fullmatch(following)
                own_name = (
                    statement.text[tokens[-1].start : tokens[-1].end + 1] if len(tokens) > 1 else f"`{parts[-1]}`"
                )
                yield _NameInSql(
                    tokens[0].start, tokens[-1].end + 1, f"({query})" if has_alias else f"({query}) {own_name}"
                )
            continue
        table = tokens if words[span.stop : span.stop + 2] == [".", "*"] else tokens[:-1]  # of a column, in full
        if len(table) > 1 and stand_in([token.text for token in table]):
            yield _NameInSql(table[0].start, table[-1].start, "")


def _places_of_tables(words: Sequence[str]) -> set[int]:
    """Find the places among the words at which a table's name may start."""
    places: set[int] = set()
    lists_tables = [False]  # for each open bracket
    for place, word in enumerate(words):
        if word.startswith("(") and word != "(+)":
            lists_tables.append(place in places)
        elif word.startswith(")") and len(lists_tables) > 1:
            lists_tables.pop()
        elif word in _STARTS_TABLES or word in _ENDS_TABLES:
            lists_tables[-1] = word in _STARTS_TABLES
        if lists_tables[-1] and (word in _STARTS_TABLES or word == "," or word.startswith("(")):
            places.add(place + 1)
    return places
