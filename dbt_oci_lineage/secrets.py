"""The secret values that this process has seen, and their removal from all that it writes."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "*****"
# Anything shorter turns up by chance inside names and SQL, which masking would falsify.
MIN_LENGTH = 6
_STRUCTURAL_KEYS = {"_producer", "_schemaURL", "producer", "schemaURL", "runId", "eventTime", "eventType"}
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s@]+@")

_spellings: tuple[str, ...] = ()
_in_json: tuple[bytes, ...] = ()


def remember(values: Iterable[str | None]) -> None:
    global _spellings, _in_json
    found = set(_spellings)
    for value in (value.strip() for value in values if value):
        if len(value) >= MIN_LENGTH:
            found |= {value, value.replace("'", "''"), quote(value, safe=""), quote_plus(value), _escaped(value)}
    _spellings = tuple(sorted(found, key=len, reverse=True))
    _in_json = tuple(_escaped(spelling).encode(errors="replace") for spelling in _spellings)


def remember_environment(environment: Mapping[str, str]) -> None:
    remember(value for name, value in environment.items() if name.startswith("DBT_ENV_SECRET"))


def are_in(encoded_json: bytes) -> bool:
    return any(spelling in encoded_json for spelling in _in_json)


def scrub(text: str) -> str:
    for spelling in _spellings:
        text = text.replace(spelling, MASK)
    return _URL_PASSWORD.sub(rf"\1{MASK}@", text)


def scrub_json(value: Any, keys_are_data: bool = False) -> Any:
    """Mask the users' text in an event, and leave its structure whole."""
    if isinstance(value, str):
        return scrub(value)
    if isinstance(value, list | tuple):
        return [scrub_json(item) for item in value]
    if isinstance(value, dict):
        return {
            scrub(key) if keys_are_data else key: item if key in _STRUCTURAL_KEYS else scrub_json(item, key == "fields")
            for key, item in value.items()
        }
    return value


def _escaped(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1]
