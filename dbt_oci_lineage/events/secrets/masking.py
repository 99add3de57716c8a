"""Masking messages, errors and the parts of an event, each as far as its kind of text allows."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from dbt_oci_lineage.events.facets import OWN_FACET, PROJECT_FACET, SEMANTIC_FACET
from dbt_oci_lineage.events.secrets.known import fragment_spans, known, value_spans
from dbt_oci_lineage.events.secrets.looks import is_secret_name
from dbt_oci_lineage.events.secrets.passwords import (
    MASK,
    MIN_LENGTH,
    masked,
    password_spans,
    passwords_in,
)
from dbt_oci_lineage.events.secrets.sql import scrub_sql

log = logging.getLogger(__name__)

_REMEMBERED_FACETS = 2**17
_clean_facets: set[int] = set()  # by their hashes
Scrub = Callable[[str], str]


def scrub(text: str) -> str:
    """Mask a message or any other free text."""
    return masked(text, [*value_spans(text, known().named), *password_spans(text)])


def scrub_error(text: str, code: str = "") -> str:
    """Mask an error, which may quote only a part of a secret, or decode one that is in the code that it ran."""
    values = known().all | {each for each in passwords_in(code) if len(each) >= MIN_LENGTH}
    return masked(text, [*value_spans(text, values), *password_spans(text), *fragment_spans(text, values)])


def scrub_location(text: str) -> str:
    """Mask a namespace, a URL or a file's path. A secret that is an ordinary word is a name there."""
    return masked(text, [*value_spans(text, known().named, with_words=False), *password_spans(text)])


def has_secret(names: str) -> bool:
    """Return whether some names and locations hold a secret that would be masked in them."""
    return any(value_spans(names, known().named, with_words=False))


def _scrub_rendered(text: str) -> str:
    """Mask text that Jinja may have put any variable in."""
    return masked(text, [*value_spans(text, known().all), *password_spans(text)])


def _scrub_meta_value(text: str) -> str:
    return masked(text, [*value_spans(text, known().all, with_words=False), *password_spans(text)])


def _scrub_tag(tag: str) -> str:
    key, colon, value = tag.partition(": ")
    return key + colon + _scrub_meta_value(value)


def _keep_name(name: str) -> str:
    if any(secret in name for secret in known().named):
        log.warning(
            "A secret's value is also in a table's or column's name, where it is not masked. Change the secret."
        )
    return masked(name, password_spans(name)) if "=" in name or "@" in name else name  # a name may be a URL


_STRUCTURE = (
    *("_producer", "_schemaURL", "producer", "schemaURL", "runId", "eventTime", "eventType", "transformations"),
    *("type", "jobType", "integration", "processingType", "severity", "status", "dialect", "materialized"),
    *("datasetType", "subType", "lifecycleStateChange"),
)
# Of tables, columns and nodes. They are not secrets, and masking them would falsify the lineage.
_NAMES = (
    *("name", "namespace", "field", "column", "columns", "database", "schema", "alias", "relation", "tables"),
    *("unique_id", "uniqueId", "task", "assertion", "node", "parents", "target", "project_name"),
)
# How the text under each key is masked.
_BY_KEY: Mapping[str, Scrub] = {
    **dict.fromkeys(_NAMES, _keep_name),
    **dict.fromkeys(("uri", "url", "repoUrl", "path", "branch", "source", "key"), scrub_location),
    **dict.fromkeys(("message", "errorMessage", "stackTrace", "error"), scrub_error),
    **dict.fromkeys(("description", "sourceCode"), _scrub_rendered),
    "incremental_predicates": scrub_sql,
}
# How all the text within these objects is masked, since their keys are the user's.
_WITHIN: Mapping[str, Scrub] = {"failedHooks": scrub_error, "columnTags": _scrub_tag}
_SELDOM_REPEATED = ("columnLineage", "dbt_node", "hierarchy")  # and made of names, so a quick look is enough
_HOLD_FACETS = ("facets", "inputFacets", "outputFacets")
# Facets whose text is a name, unless its key says otherwise.
_FACETS_OF_NAMES = ("dbt_node", "dbt_run", "dbt_model", "columnLineage", OWN_FACET, SEMANTIC_FACET, PROJECT_FACET)


def scrub_json(value: Any, key: str = "", usual: Scrub = scrub, by_key: Mapping[str, Scrub] = _BY_KEY) -> Any:
    """Mask the user's text in any part of an event, and leave its structure, names, tags and paths whole."""
    if isinstance(value, str):
        return by_key.get(key, usual)(value)
    if isinstance(value, list | tuple):
        return [scrub_json(item, key, usual, by_key) for item in value]
    if not isinstance(value, dict):
        return value
    if key in _HOLD_FACETS and usual is scrub:
        return {name: f if is_clean(msgspec.json.encode(f), name) else scrub_json(f, name) for name, f in value.items()}
    if key in _WITHIN:
        return {name: scrub_json(item, name, _WITHIN[key], {}) for name, item in value.items()}
    usual = _keep_name if key in _FACETS_OF_NAMES else usual
    if key == "tags" and isinstance(value.get("key"), str):
        is_secret = is_secret_name(value["key"]) and len(str(value.get("value"))) >= MIN_LENGTH
        by_key = {**by_key, "key": _keep_name, "value": (lambda _: MASK) if is_secret else _scrub_meta_value}
    if "query" in value:
        by_key = {**by_key, "query": functools.partial(scrub_sql, adapter=str(value.get("dialect")))}
    return {name: item if name in _STRUCTURE else scrub_json(item, name, usual, by_key) for name, item in value.items()}


def scrub_facet(facet: Any, name: str) -> Any:
    """Return a masked copy of a facet, with only JSON's own types."""

    encoded = msgspec.json.encode(facet)
    content = msgspec.json.decode(encoded)
    return content if is_clean(encoded, name) else scrub_json(content, name)


def is_clean(facet: bytes, name: str) -> bool:
    """Return whether a facet's JSON has nothing to mask. Many events have the same facet, so the answer is kept."""

    # The secrets are a part of the key, so that a facet is searched again when a new one is learned.
    if (key := hash((facet, name, known()))) in _clean_facets:
        return True
    if name in _SELDOM_REPEATED and not _may_name_a_secret(facet.decode()):
        return True
    if (content := msgspec.json.decode(facet)) != scrub_json(content, name):
        return False
    if len(_clean_facets) >= _REMEMBERED_FACETS:
        _clean_facets.clear()
    _clean_facets.add(key)
    return True


def _may_name_a_secret(names: str) -> bool:
    # Each form of a password has one of these marks, and a backslash may hide any letter.
    lower = names.lower() if known().all else ""
    return any(mark in names for mark in "=@ '\\") or any(each.lower() in lower for each in known().all)
