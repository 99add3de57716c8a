"""Secrets, and their removal from all that this process writes.

A secret is known by its value, or by where it stands: in a URL, a connection string or a statement.
"""

import functools
import json
import logging
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import msgspec

log = logging.getLogger(__name__)

MASK = "*****"
DBTS_PREFIX = "DBT_ENV_SECRET"
# The name of a secret variable. One that ends as TOKEN_TYPE or SECRET_TABLE does only says something about a secret.
VARIABLE = re.compile(
    rf"(?i)^{DBTS_PREFIX}|^(?!.*_(?:type|name|table|schema|column|file|path|dir|expiry|ttl)$).*"
    r"(?:pass(?:word|wd|phrase)|_pass$|_pwd|^pwd_|secret(?!ar)|token(?!i[sz])|credential"
    r"|(?:api|access|private|encryption|signing)[_.-]?key)"
)
MIN_LENGTH = 6  # anything shorter turns up by chance inside SQL, which masking would falsify
MIN_FRAGMENT = 8
_REMEMBERED_FACETS = 2**14

# An event's structure, which holds none of the user's text.
_STRUCTURE = {"_producer", "_schemaURL", "producer", "schemaURL", "runId", "eventTime", "eventType", "transformations"}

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


_STRUCTURE |= {"type", "jobType", "integration", "processingType", "severity", "status", "dialect", "materialized"}
_STRUCTURE |= {"datasetType", "subType"}
# The names of tables, columns and nodes. They are not secrets, and masking them would falsify the lineage.
_NAMES = {"name", "field", "column", "database", "schema", "alias", "unique_id", "uniqueId", "task", "assertion"}
_NAMES |= {"unique_key", "event_time", "project_name", "target", "columns", "node", "parents", "testedNode", "leftOut"}
_NAMES |= {"relation", "namespace", "tables", "olderInputs"}
_ERRORS = {"message", "errorMessage", "stackTrace"}


class _Known(NamedTuple):
    values: frozenset[str] = frozenset()
    patterns: tuple[re.Pattern[str], ...] = ()  # the longest value's first
    fragments: frozenset[str] = frozenset()


_known = _Known()
_exempt: set[str] = set()
_lock = threading.Lock()  # a sign-in may learn a secret while a profile is being read


def remember(values: Iterable[str | None]) -> None:
    global _known
    stripped = [value.strip() for value in values if value]
    with _lock:
        _known = _with(_known, set(stripped) - _exempt)


def exempt(value: str, key: str, environment: Mapping[str, str], *, is_in_names: bool) -> None:
    """Stop masking the secret variables that equal this public value, which is the profile's `key`.

    dbt's own secret variables stay masked, unless the value is a part of table names.
    """
    global _known
    for variable, held in environment.items():
        held = held.strip()
        if held.lower() != value.lower() or not VARIABLE.search(variable):
            continue
        if is_in_names or not variable.startswith(DBTS_PREFIX):
            with _lock:
                was_masked = held in _known.values
                _exempt.add(held)
                _known = _with(_Known(), _known.values - _exempt)
            if was_masked and variable.startswith(DBTS_PREFIX):
                log.warning(
                    "%s is not masked: it equals the profile's %s, which is a part of table names.", variable, key
                )


def remember_environment(environment: Mapping[str, str]) -> None:
    values = [value for name, value in environment.items() if VARIABLE.search(name)]
    remember([*values, *(inner for value in values for inner in passwords_in(value))])


def are_in(text: str) -> bool:
    return any(pattern.search(text) for pattern in _known.patterns)


def scrub(text: str) -> str:
    return _scrub(text, _known)


def scrub_error(text: str, code: str = "") -> str:
    """A warehouse may quote only a part of a secret, or decode one that is in the code which it ran."""
    known = _with(_known, passwords_in(code))
    text = _scrub(text, known)
    if not known.fragments:
        return text
    parts: list[str] = []
    shown_from = 0
    for start in range(len(text) - MIN_FRAGMENT + 1):
        if text[start : start + MIN_FRAGMENT] in known.fragments:
            if start > shown_from or not parts:
                parts += [text[shown_from:start], MASK]
            shown_from = start + MIN_FRAGMENT
    return "".join([*parts, text[shown_from:]])


def scrub_json(value: Any, key: str = "") -> Any:
    """Mask the user's text in any part of an event, and leave its structure and its names whole."""
    if isinstance(value, str):
        if key not in _NAMES:
            return scrub_error(value) if key in _ERRORS else scrub(value)
        if _known.patterns and are_in(value):
            log.warning(
                "A secret's value is also in a table's or column's name, where it is not masked. Change the secret."
            )
        return _scrub(value, _Known()) if "=" in value or "@" in value else value  # a name may be a URL
    if isinstance(value, dict):
        return {name: item if name in _STRUCTURE else scrub_json(item, name) for name, item in value.items()}
    return [scrub_json(item, key) for item in value] if isinstance(value, list | tuple) else value


def scrub_facet(facet: Any) -> Any:
    """Mask a facet once, for the many events of a run that have it. The result is shared, and must not be changed.

    It stays in memory, so this is not for a backlog, whose facets may be large and are each seen once.
    """
    return _scrubbed_facet(msgspec.json.encode(facet), _known.values)


@functools.lru_cache(maxsize=_REMEMBERED_FACETS)
def _scrubbed_facet(encoded: bytes, _secrets: frozenset[str]) -> Any:
    """The secrets are a part of the cache's key, so that a facet is masked again when a new one is learned."""
    return scrub_json(msgspec.json.decode(encoded))


def _scrub(text: str, known: _Known) -> str:
    for pattern in known.patterns:
        text = pattern.sub(MASK, text)
    for start, end in reversed(password_spans(text)):
        text = text[:start] + MASK + text[end:]
    return text


def _with(known: _Known, more: Iterable[str]) -> _Known:
    values = known.values | {value for value in more if len(value) >= MIN_LENGTH}
    if values == known.values:
        return known
    spellings = {spelling for value in values for spelling in (value, quote(value), json.dumps(value)[1:-1])}
    return _Known(
        values,
        tuple(re.compile("".join(map(_any_spelling, value))) for value in sorted(values, key=len, reverse=True)),
        frozenset(text[at : at + MIN_FRAGMENT] for text in spellings for at in range(len(text) - MIN_FRAGMENT + 1)),
    )


def _any_spelling(letter: str) -> str:
    """Return a pattern for the text as it is, or as SQL, a URL, JSON or HTML would escape it, once or more."""
    if letter.isascii() and letter.isalnum():
        return letter
    in_url = "".join(f"%(?:25)*{byte:02x}" for byte in letter.encode(errors="replace"))
    in_utf16 = letter.encode("utf-16-be", "surrogatepass").hex()
    in_json = "".join(rf"\\+u{in_utf16[at : at + 4]}" for at in range(0, len(in_utf16), 4))
    others = {" ": r"|\+", "\n": r"|\\+n", "\t": r"|\\+t", "\r": r"|\\+r"}.get(letter, "")
    others += "|&(?:#\\d+|amp|lt|gt|quot);" if letter in "&<>\"'" else ""
    plain = r"\\{1,4}" if letter == "\\" else rf"\\{{0,3}}{re.escape(letter)}"
    if letter in "'\"":
        plain += "{1,2}"
    return f"(?:(?i:{in_url}|{in_json}){others}|{plain})"


def password_spans(text: str) -> list[Span]:
    """Return where each password is, with its quotes, in order and with no overlaps."""
    apart: list[Span] = []
    for start, end in sorted(match.span("value") for match in _matches(text)):
        if apart and start < apart[-1][1]:
            apart[-1] = apart[-1][0], max(end, apart[-1][1])
        else:
            apart.append((start, end))
    return apart


def passwords_in(text: str) -> Iterator[str]:
    """Yield each password, as written and as decoded."""
    for start, end in password_spans(text):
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
