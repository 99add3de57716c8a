"""The secret values that this process has seen, and their removal from all that it writes."""

import json
import logging
import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from dbt_oci_lineage.events import passwords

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

# An event's structure, which holds none of the user's text.
_STRUCTURE = {"_producer", "_schemaURL", "producer", "schemaURL", "runId", "eventTime", "eventType", "transformations"}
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
    remember([*values, *(inner for value in values for inner in passwords.values_in(value))])


def are_in(text: str) -> bool:
    return any(pattern.search(text) for pattern in _known.patterns)


def scrub(text: str) -> str:
    return _scrub(text, _known)


def scrub_error(text: str, code: str = "") -> str:
    """A warehouse may quote only a part of a secret, or decode one that is in the code which it ran."""
    known = _with(_known, passwords.values_in(code))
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


def _scrub(text: str, known: _Known) -> str:
    for pattern in known.patterns:
        text = pattern.sub(MASK, text)
    for start, end in reversed(passwords.spans(text)):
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
