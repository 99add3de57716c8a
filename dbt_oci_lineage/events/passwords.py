"""Finding a password or key by where it stands: in a URL, a connection string or a statement."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

Span = tuple[int, int]

# A quote before a space or an operator ends a string, as in 'password=' || pw.
_QUOTED = r"""''(?![\s|,)])[^']+''|'(?![\s|,)'])(?:[^'\\\n]|\\.|'')*'|"(?![\s|,)])[^"\n]*\""""
_IN_A_STRING = rf"""(?P<value>\{{(?:[^}}]|\}}\}})*\}}|{_QUOTED}|[^\s;&'")]+)"""
_KEY_IN_A_STRING = (
    r"password|pwd|secret|token|sig|signature|credential|(?:account|access|api|encryption|private|symmetric)_?key"
)
_IN_A_URL = re.compile(r"""://[^/\s:@'"]*:(?P<value>[^/\s'"]+)(?=@)""")
_IN_A_CONNECTION_STRING = re.compile(
    rf"""(?:(?:^|[;?&'"])[\w-]*?(?:{_KEY_IN_A_STRING})|(?<![\w.])(?:password|pwd))=(?!>){_IN_A_STRING}""", re.I
)

# With Oracle's q'[...]', SQL Server's N'...', PostgreSQL's E'...' and $$...$$, and a PEM key of many lines.
_LITERAL = (
    rf"""n?q'(?:\[.*?\]|\{{.*?\}}|\(.*?\)|<.*?>|[!#|~^].*?[!#|~^])'|\$\$.+?\$\$|'-----BEGIN[^']*'|[ne]?(?:{_QUOTED})"""
)
_VALUE = rf"(?P<value>{_LITERAL})"
_VALUE_OR_WORD = rf"""(?P<value>{_LITERAL}|[^\s;,'")]+)"""
_KEY_KINDS = ("access", "account", "api", "encryption", "master", "private", "secret", "symmetric")
_KEY_WORDS = ("password", "passphrase", "pwd", "secret", "token", "credential")
_KEY = rf"(?:password|passphrase|pwd|secret(?:_string)?|token|(?:{'|'.join(_KEY_KINDS)})[._]?key)"
_ARGUMENT = rf"\s*(?:{_LITERAL}|[\w.]+)\s*,"
_IDENTIFIED = r"\bidentified\s+(?:with\s+\w+\s+)?by\s+(?:values\s+|password\s+)?"
# Without quotes a password is known only by its statement, since descriptions also say "identified by".
_ABOUT_A_LOGIN = (
    r"\b(?:(?:create|alter)\s+(?:\w+\s+){0,3}?(?:user|role|link|system|database|table|tablespace)"
    r"|grant|administer\s+key|set\s+role|connect\s+to)\s[^;]{0,500}?"
)

_IN_STATEMENTS = [
    re.compile(form, re.I | re.S)
    for form in (
        rf"{_KEY}\s*(?:=>|:=)\s*{_VALUE}",  # a named argument
        rf"{_KEY}\s+(?:constant\s+)?(?:n?varchar2?|text|clob|[\w$.]+%type)[\s(\d)]*(?::=|default)\s*{_VALUE}",
        rf"{_KEY}\s+{_VALUE}",  # an option, as in `create role ... password '...'` and DuckDB's `create secret`
        rf"""{_KEY}['"]\s*(?:[:=]|value\s)\s*{_VALUE}""",  # a property with a quoted name, or JSON
        rf"\bset\s+[\w.]*{_KEY}\s*(?:=|to\s)\s*{_VALUE_OR_WORD}",
        rf"{_IDENTIFIED}{_VALUE}",
        rf"{_ABOUT_A_LOGIN}{_IDENTIFIED}{_VALUE_OR_WORD}",
        rf"{_ABOUT_A_LOGIN}{_IDENTIFIED}(?:{_LITERAL}|\S+)\s+(?:replace|set)\s+{_VALUE_OR_WORD}",
        rf"\bcreate_credential\s*\({_ARGUMENT}{_ARGUMENT}\s*{_VALUE}",
        rf"""\bupdate_credential\s*\([^;]*?{_KEY}'+\s*,\s*(?:value\s*=>\s*)?{_VALUE}""",
    )
]
_ASSIGNED = re.compile(rf"{_KEY}\s*=\s*{_VALUE}", re.I | re.S)
_CLAUSE = re.compile(
    r"\b(?:(?P<of_query>select|where|on|having|when|qualify)|create|alter|set|credentials|encryption|options|exec\w*)\b|;",
    re.I,
)


def spans(text: str) -> list[Span]:
    """Return where each password is, with its quotes, in order and with no overlaps."""
    apart: list[Span] = []
    for start, end in sorted(match.span("value") for match in _matches(text)):
        if apart and start < apart[-1][1]:
            apart[-1] = apart[-1][0], max(end, apart[-1][1])
        else:
            apart.append((start, end))
    return apart


def values_in(text: str) -> Iterator[str]:
    """Yield each password, as written and as decoded."""
    for start, end in spans(text):
        written = text[start:end]
        value = written[1:-1].replace("}}", "}") if written[0] == "{" else written.strip("'\"")
        yield from (value, unquote(value))


def _matches(text: str) -> Iterator[re.Match[str]]:
    """Most text has no password, and looking for a few letters is far quicker than trying the patterns."""
    lower = text.lower()
    if "@" in text and "://" in text:
        yield from _IN_A_URL.finditer(text)
    if "=" in text and any(key_end in lower for key_end in ("d=", "t=", "n=", "g=", "e=", "l=", "y=")):
        yield from _IN_A_CONNECTION_STRING.finditer(text)
    if " " not in text and "=" not in text and ":" not in text:
        return
    names_a_key = "key" in lower and any(kind in lower for kind in _KEY_KINDS)
    if names_a_key or "identified" in lower or any(word in lower for word in _KEY_WORDS):
        for form in _IN_STATEMENTS:
            yield from form.finditer(text)
        yield from (match for match in _ASSIGNED.finditer(text) if not _is_comparison(match))


def _is_comparison(match: re.Match[str]) -> bool:
    """In `where token = 'start'` the value is data, and masking it would falsify the SQL."""
    clauses = list(_CLAUSE.finditer(match.string, 0, match.start()))
    return bool(clauses and clauses[-1]["of_query"])
