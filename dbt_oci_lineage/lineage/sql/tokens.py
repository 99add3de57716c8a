"""SQL as statements of tokens, which can be searched with regular expressions whether or not they parse."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate

from sqlglot import Dialect, Generator, TokenError, exp
from sqlglot.tokenizer_core import Token, TokenType

# Parts of patterns for `Statement.outline`.
WORD = r"""(?:[^\W\d]\S* |[#@]\S+ |" )"""
NAME = rf"(?:# |@ )*{WORD}(?:(?:\. )+{WORD}|@ {WORD})*"
QUERY = r"(?:\(\d+ )*(?:select|with|from|values) "

# A BEGIN that starts a block of code, and not a transaction.
BEGIN = r"begin (?!;|$|(?:tran|transaction|work|isolation|read|deferred|immediate|exclusive) (?![.(]))"

# These hold semicolons of their own, so they run to the end of the text.
_BLOCK = re.compile(
    rf"{BEGIN}|declare (?=.*\bbegin )|<< |< < "
    r"|with (?:function|procedure) |create (?:\w+ ){0,3}(?:procedure|function|package|trigger|type) (?=.*\bbegin )"
)
_BLOCK_WORDS = ("begin", "declare", "<", "<<", "with", "create")


@dataclass(frozen=True)
class TokenizedStatement:
    text: str  # all of the SQL that it is a part of
    tokens: list[Token]
    is_cut_short: bool = False  # by something that is not a token, such as a quote that never closes

    @cached_property
    def words(self) -> list[str]:
        """Return a word for each token, in lower case: `'` for a string, `"` for a quoted name, a depth for a
        bracket.
        """
        words, depth = [], 0
        for token in self.tokens:
            kind = token.token_type
            if kind is TokenType.L_PAREN:
                depth += 1
                words.append(f"{token.text}{depth}")
            elif kind is TokenType.R_PAREN:
                words.append(f"{token.text}{depth}")
                depth -= 1
            elif kind is TokenType.IDENTIFIER:
                words.append('"')
            else:
                words.append("'" if kind.name.endswith("STRING") else "_".join(token.text.lower().split()))
        return words

    @cached_property
    def outline(self) -> str:
        """Return the words, each followed by a space: `select nvl (1 " , ' )1 from t order_by 1 `."""
        return " ".join(self.words) + " "

    @cached_property
    def callers(self) -> list[int | None]:
        """Return for each token the place of the one before the bracket that it is in. `)` is in its own bracket."""
        callers: list[int | None] = []
        opened: list[int] = []
        for place, word in enumerate(self.words):
            callers.append(opened[-1] if opened else None)
            if word.startswith("(") and word != "(+)":
                opened.append(max(place - 1, 0))
            elif word.startswith(")") and opened:
                opened.pop()
        return callers

    def caller(self, place: int) -> str:
        return "" if (caller := self.callers[place]) is None else self.words[caller]

    def span(self, match: re.Match[str], group: str | int = 0) -> slice:
        """Return the tokens that a match in the outline stands for."""
        start, end = (bisect_left(self._offsets, offset) for offset in match.span(group))
        return slice(start, end)

    def table(self, span: slice) -> exp.Table:
        """Make a table from tokens that matched NAME."""
        parts: list[exp.Identifier] = []
        is_new_part = True
        for token in self.tokens[span]:
            is_quoted = token.token_type is TokenType.IDENTIFIER
            if token.token_type is TokenType.DOT:
                is_new_part = True
            elif is_new_part:
                parts.append(exp.Identifier(this=token.text, quoted=is_quoted))
                is_new_part = False
            else:
                parts[-1].set("this", parts[-1].name + token.text)
        name = exp.Dot.build(parts[2:]) if len(parts) > 3 else parts[-1]
        return exp.Table(this=name, **dict(zip(("db", "catalog"), reversed(parts[:-1][:2]), strict=False)))

    def spelled_out(self, dialect: str | None) -> "TokenizedStatement":
        # sqlglot takes all that follows CALL, EXECUTE or RENAME for one string.
        if self.words[1:] != ["'"] or self.words[0] not in ("call", "execute", "rename"):
            return self
        rest = next(split(self.tokens[1].text, dialect), TokenizedStatement("", []))
        return TokenizedStatement(rest.text, [self.tokens[0], *rest.tokens], rest.is_cut_short)

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate((len(word) + 1 for word in self.words), initial=0))


@cache
def dialect_of(name: str | None) -> Dialect:
    return Dialect.get_or_raise(name)


@cache
def generator_of(dialect: str | None) -> Generator:
    return dialect_of(dialect).generator(comments=False)


def split(sql: str, dialect: str | None) -> Iterator[TokenizedStatement]:
    tokenizer = dialect_of(dialect).tokenizer()
    try:
        tokens, is_cut_short = tokenizer.tokenize(sql), False
    except TokenError:
        tokens, is_cut_short = tokenizer.tokens, True
    start = 0
    ends = (
        [place for place, token in enumerate(tokens) if token.token_type is TokenType.SEMICOLON] if ";" in sql else []
    )
    for end in ends:
        if tokens[start].text.lower() in _BLOCK_WORDS and _BLOCK.match(TokenizedStatement(sql, tokens[start:]).outline):
            break
        if start < end:
            yield TokenizedStatement(sql, tokens[start:end])
        start = end + 1
    if tokens[start:] or is_cut_short:
        yield TokenizedStatement(sql, tokens[start:], is_cut_short)
