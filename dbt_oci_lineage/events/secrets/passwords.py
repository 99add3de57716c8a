"""Finding a password by where it stands: in a URL, a connection string, a header or a statement."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

MASK = "*****"
MASKED_NUMBER = f"0/* {MASK} */"
MIN_LENGTH = 6  # anything shorter turns up by chance inside SQL, which masking would falsify

Span = tuple[int, int]

# A quote before a space or an operator ends a string, as in 'password=' || pw.
_QUOTED = r"""''(?![\s|,)])[^']+''|'(?![\s|,)'])(?:[^'\\\n]|\\.|'')*'|"(?![\s|,)])[^"\n]*\""""
_IN_A_STRING = rf"""(?P<value>\{{(?:[^}}]|\}}\}})*\}}|{_QUOTED}|[^\s;&'")]+)"""
_KEY_IN_A_STRING = (
    r"password|pwd|secret|token|sig|signature|credential|(?:account|access|api|encryption|private|symmetric)_?key"
)
_IN_A_URL = re.compile(r"""://[^/\s:@'"]*:(?P<value>[^/\s'"]+)(?=@)""")
_IN_A_HEADER = re.compile(
    r"""(?:authorization['"]?\s*(?:[:=,]|=>)\s*['"]?(?:bearer|basic|token)\s+|api-key:\s*"""
    r"""|^basic\s+(?=(?-i:[A-Za-z\d+/]{3,}[a-z][A-Z\d=])[a-z\d+/=]*$)"""
    r"""|\bbearer\s+(?=[a-z._~+/-]*\d|[\w.~+/-]{16}))(?P<value>[\w.~+/=-]+)""",
    re.I,
)
_IN_A_CONNECTION_STRING = re.compile(
    rf"""(?:(?:^|[;?&'"])[\w-]*?(?:{_KEY_IN_A_STRING})|(?<![\w.])(?:password|pwd))=(?!>){_IN_A_STRING}""", re.I
)

# With Oracle's q'[...]', SQL Server's N'...', PostgreSQL's E'...' and $$...$$, and a PEM key of many lines.
_LITERAL = (
    rf"""n?q'(?:\[.*?\]|\{{.*?\}}|\(.*?\)|<.*?>|[!#|~^].*?[!#|~^])'|\$\$.+?\$\$|'-----BEGIN[^']*'|[ne]?(?:{_QUOTED})"""
)
_OPENING = re.compile(
    r"""(?i)(?P<with_bracket>n?q'.)|(?:[nerbx]{1,2}|u&)?(?P<quote>''(?=[^'])|['"`{]|\$\w*\$)""",
    re.S,
)
_VALUE = rf"(?P<value>{_LITERAL})"
_VALUE_OR_WORD = rf"""(?P<value>{_LITERAL}|[^\s;,'")]+)"""
_KEY_KINDS = ("access", "account", "api", "encryption", "master", "private", "secret", "symmetric", "hmac")
_KEY_WORDS = ("password", "passphrase", "pwd", "secret", "token", "credential", "identified")
_KEY = rf"(?:password|passphrase|pwd|secret(?:_string)?|token|(?:{'|'.join(_KEY_KINDS)})[._]?key)"
_ARGUMENT = rf"\s*(?:{_LITERAL}|[\w.]+)\s*,"
_IDENTIFIED = r"\bidentified\s+(?:with\s+\w+\s+)?by\s+(?:values\s+|password\s+)?"
# Without quotes a password is known only by its statement, since descriptions also say "identified by".
_ABOUT_A_LOGIN = (
    r"\b(?:(?:create|alter)\s+(?:\w+\s+){0,3}?(?:user|role|link|system|database|table|tablespace)"
    r"|grant|administer\s+key|set\s+role|connect\s+to)\s[^;]{0,500}?"
)


# These are compiled only when they are used, since that is slow and most commands never do.
_IN_ANY_CLAUSE = (
    rf"{_KEY}\s*(?:=>|:=)\s*{_VALUE}",  # a named argument
    rf"{_KEY}\s+(?:constant\s+)?(?:n?varchar2?|text|clob|[\w$.]+%type)[\s(\d)]*(?::=|default)\s*{_VALUE}",
    rf"""{_KEY}['"]\s*(?::|value\s)\s*{_VALUE}""",  # JSON
    rf"{_IDENTIFIED}{_VALUE}",
    rf"{_ABOUT_A_LOGIN}{_IDENTIFIED}{_VALUE_OR_WORD}",
    rf"{_ABOUT_A_LOGIN}{_IDENTIFIED}(?:{_LITERAL}|\S+)\s+(?:replace|set)\s+{_VALUE_OR_WORD}",
    rf"\bcreate_credential\s*\({_ARGUMENT}{_ARGUMENT}\s*{_VALUE}",
    rf"""\bupdate_credential\s*\([^;]{{0,500}}?{_KEY}'+\s*,\s*(?:value\s*=>\s*)?{_VALUE}""",
)
# In a query these are comparisons and aliases, as in `where token = 'start'`.
_OUTSIDE_QUERIES = (
    rf"{_KEY}\s+{_VALUE}",  # an option, as in `create role ... password '...'` and DuckDB's `create secret`
    rf"""{_KEY}['"]?\s*=\s*{_VALUE}""",
    rf"""(?:(?:^|[;'"])|\bsession|\bsystem)\s*set\s+[\w.]*{_KEY}\s*(?:=|to\s)\s*{_VALUE_OR_WORD}""",
)
# Where a query or a condition starts, and where it is over. A column may be called `options` or `executed_at`.
_CLAUSE = re.compile(
    r"\b(?:(?P<of_query>select|where|on|having|when|qualify)|create|alter|set|exec|execute)\b"
    r"|\b(?:credentials|encryption|options)\s*(?:=\s*)?\(|;",
    re.I,
)


class Password(NamedTuple):
    span: Span  # with its quotes
    is_in_a_query: bool


def may_have_password(text: str) -> bool:
    # Most text has none, and looking for a few words is far quicker than trying the patterns.
    return _names_a_key(text.lower()) or any(_in_addresses(text))


def passwords(text: str) -> Iterator[Password]:
    """Yield each password. They may overlap, and are in no order."""
    names_a_key = _names_a_key(text.lower())
    certain = [*_in_addresses(text), *(_found(_IN_ANY_CLAUSE, text) if names_a_key else ())]
    possible = list(_found(_OUTSIDE_QUERIES, text)) if names_a_key else []
    clauses = list(_CLAUSE.finditer(text)) if certain or possible else []
    starts = [clause.start() for clause in clauses]

    def located(match: re.Match[str]) -> Password:
        place = bisect_right(starts, match.start("value") - 1)
        return Password(match.span("value"), bool(place and clauses[place - 1]["of_query"]))

    yield from map(located, certain)
    yield from (each for each in map(located, possible) if not each.is_in_a_query)


def password_spans(text: str) -> list[Span]:
    """Return where each password is, without its quotes."""
    return [unquoted(text, password.span) for password in passwords(text)]


def passwords_in(text: str) -> Iterator[str]:
    """Yield each password, as written and as decoded."""
    for start, end in password_spans(text):
        value = text[start:end].replace("}}", "}") if text[start - 1] == "{" else text[start:end]
        yield from (value, unquote(value))


def unquoted(text: str, span: Span) -> Span:
    """Return the inside of a literal, or the whole span if it has no quotes."""
    if not (quotes := _OPENING.match(text, *span)):
        return span
    closing = 2 if quotes["with_bracket"] else len(quotes["quote"])
    return (quotes.end(), span[1] - closing) if quotes.end() <= span[1] - closing else span


def masked(text: str, spans: Iterable[Span]) -> str:
    """Replace each span with the mask. Spans that touch become one."""
    parts: list[str] = []
    shown_from = 0
    for start, end in sorted(spans):
        if start > shown_from or not parts:
            parts += [text[shown_from:start], MASK]
        shown_from = max(shown_from, end)
    return "".join([*parts, text[shown_from:]]) if parts else text


def _names_a_key(lower: str) -> bool:
    if " " not in lower and "=" not in lower and ":" not in lower and "\n" not in lower:
        return False
    return any(word in lower for word in _KEY_WORDS) or ("key" in lower and any(kind in lower for kind in _KEY_KINDS))


def _in_addresses(text: str) -> Iterator[re.Match[str]]:
    lower = text.lower()
    if "@" in text and "://" in text:
        yield from _IN_A_URL.finditer(text)
    if "=" in text and any(key_end in lower for key_end in ("d=", "t=", "n=", "g=", "e=", "l=", "y=")):
        yield from _IN_A_CONNECTION_STRING.finditer(text)
    if "bearer" in lower or "authorization" in lower or "api-key" in lower or lower.startswith("basic "):
        yield from _IN_A_HEADER.finditer(text)


def _found(forms: Iterable[str], text: str) -> Iterator[re.Match[str]]:
    return (match for form in forms for match in re.finditer(form, text, re.I | re.S))
