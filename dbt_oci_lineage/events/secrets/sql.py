"""Masking SQL by its tokens, so that it still parses and has the same columns.

Only the inside of a literal or a comment is masked, or a password's own token.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from dbt_oci_lineage.events.secrets.known import is_in_a_name, known, value_spans
from dbt_oci_lineage.events.secrets.looks import is_word, looks_generated
from dbt_oci_lineage.events.secrets.passwords import (
    MASK,
    MASKED_NUMBER,
    MIN_LENGTH,
    Span,
    may_have_password,
    password_spans,
    passwords,
    unquoted,
)
from dbt_oci_lineage.warehouses.adapters import warehouse_for

_QUERY = re.compile(r"[\s(]*(?:select|with|from|values)\b", re.I)
_MAY_BE_A_KEY = re.compile(r"(?i)[\w.-]{0,60}(?:password|passphrase|pwd|secret|token|key)")


class _TokenKind(Enum):
    LITERAL = "literal"
    COMMENT = "comment"  # or whatever else lies between tokens, or could not be split into any
    QUOTED_NAME = "quoted name"
    NUMBER = "number"
    OTHER = "other"


class _Piece(NamedTuple):
    start: int
    end: int
    kind: _TokenKind
    inside: Span  # without its quotes


class _Replacement(NamedTuple):
    start: int
    end: int
    text: str = MASK


def scrub_sql(sql: str, adapter: str | None = None) -> str:
    """Mask the secrets in SQL. With no adapter, text in double quotes may be a literal."""
    values = list(value_spans(sql, known().all))
    if not (values or may_have_password(sql)):
        return sql
    tokens = _Tokens(sql, warehouse_for(adapter or "").rules.dialect)
    edits = [*tokens.passwords(), *filter(None, map(tokens.of_value, values))]
    parts, shown_from = [], 0
    for start, end, text in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if start >= shown_from:
            parts += [sql[shown_from:start], text]
        shown_from = max(shown_from, end)
    return "".join([*parts, sql[shown_from:]])


class _Tokens:
    def __init__(self, sql: str, dialect: str | None) -> None:
        self._sql, self._pieces = sql, list(_pieces(sql, dialect))
        self._starts = [piece.start for piece in self._pieces]
        self._outline = "".join(map(self._outlined, self._pieces))
        self._has_only_names = dialect is not None and bool(_QUERY.match(self._outline))  # outside its literals

    def passwords(self) -> Iterator[_Replacement]:
        for piece in self._pieces:
            if piece.kind in (_TokenKind.LITERAL, _TokenKind.COMMENT) and piece.end - piece.start > MIN_LENGTH:
                at, text = piece.inside[0], self._sql[slice(*piece.inside)]
                spans = (span for span in password_spans(text) if re.search(r"\w", text[slice(*span)]))
                yield from (_Replacement(at + start, at + end) for start, end in spans)
        for (start, end), is_in_a_query in passwords(self._outline):
            piece = self._at(end - 1)
            if is_in_a_query and not self._is_argument(piece, start):
                continue
            if piece.kind in (_TokenKind.LITERAL, _TokenKind.QUOTED_NAME):
                yield _Replacement(*piece.inside)
            else:
                yield _Replacement(start, end, f'"{MASK}"')

    def of_value(self, span: Span) -> _Replacement | None:
        """Return how to mask a known secret at this place, or None if it is a name there."""
        piece, value = self._at(span[0]), self._sql[slice(*span)]
        if span[1] > piece.end:  # so it is no name, unless it is a dotted one
            return None if re.fullmatch(r"[\w.]+", value) or is_word(value) else _Replacement(*span, f'"{MASK}"')
        if piece.kind in (_TokenKind.LITERAL, _TokenKind.COMMENT):
            return _Replacement(max(span[0], piece.inside[0]), min(span[1], piece.inside[1]))
        if piece.kind is _TokenKind.NUMBER:
            return _Replacement(*span, MASKED_NUMBER) if span == piece.inside else None
        lacks_its_quotes = span == piece.inside and value in known().named and looks_generated(value)
        if (self._has_only_names and not lacks_its_quotes) or is_word(value) or is_in_a_name(self._sql, span):
            return None
        return (
            _Replacement(*piece.inside)
            if piece.kind is _TokenKind.QUOTED_NAME
            else _Replacement(*piece.inside, f'"{MASK}"')
        )

    def _is_argument(self, piece: _Piece, start: int) -> bool:
        """Return whether it is a literal that a query passes on, and does not compare."""
        is_compared = self._outline[max(start - 20, 0) : start].rstrip().endswith("=")
        is_passed = not is_compared or self._outline[start - 2 : start] == ":="
        return piece.kind is _TokenKind.LITERAL and is_passed and piece.inside[1] - piece.inside[0] >= MIN_LENGTH

    def _at(self, place: int) -> _Piece:
        return self._pieces[bisect_right(self._starts, place) - 1]

    def _outlined(self, piece: _Piece) -> str:
        """Return text of the same length, in which no comment and no literal can be taken for a statement."""
        length, inside = piece.end - piece.start, self._sql[slice(*piece.inside)]
        if piece.kind is _TokenKind.COMMENT:
            return " " * length
        if piece.kind not in (_TokenKind.LITERAL, _TokenKind.QUOTED_NAME):
            return inside
        quote = "'" if piece.kind is _TokenKind.LITERAL else '"'
        shown = inside if _MAY_BE_A_KEY.fullmatch(inside) else "x" * len(inside)
        return f"{quote}{shown}{quote}".rjust(length)


def _pieces(sql: str, dialect: str | None) -> Iterator[_Piece]:
    """Yield pieces that cover the whole text."""
    from sqlglot import Dialect, TokenType  # slow to import, and most SQL has nothing to mask
    from sqlglot.errors import TokenError

    tokenizer = Dialect.get_or_raise(dialect).tokenizer()
    try:
        tokens = tokenizer.tokenize(sql)
    except TokenError:
        tokens = tokenizer.tokens
    done = 0
    for token in tokens:
        span = token.start, token.end + 1
        kind, inside = _TokenKind.NUMBER if token.token_type is TokenType.NUMBER else _TokenKind.OTHER, span
        if token.token_type is TokenType.IDENTIFIER:
            kind, inside = _TokenKind.QUOTED_NAME if dialect else _TokenKind.LITERAL, (span[0] + 1, span[1] - 1)
        elif token.token_type.name.endswith("STRING"):
            kind, inside = _TokenKind.LITERAL, unquoted(sql, span)
            # sqlglot takes all that follows CALL or EXECUTE for one string, whose place it does not give.
            if inside == span or len(token.text) > span[1] - span[0]:
                continue
        if span[0] > done:
            yield _Piece(done, span[0], _TokenKind.COMMENT, (done, span[0]))
        yield _Piece(*span, kind, inside)
        done = span[1]
    yield _Piece(done, len(sql), _TokenKind.COMMENT, (done, len(sql)))
