"""Carrying into a new summary the fields that a later release has added, and that this one does not know."""

import gzip
from collections.abc import Sequence
from typing import Any

import msgspec

from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.shared import objects
from dbt_oci_lineage.shared.objects import Content, Record, Summary

# These fields together tell one row, event or line from the others in its list.
_IDENTITY = ("destination", "project", "target", "job_namespace", "job_name", "run_id", "type", "digest")
_IDENTITY_OF_OTHERS = ("harvested_table", "started_at", "namespace", "name", "node", "noticed_at")


def encode_with_those_of(summary: Summary, sources: Sequence[tuple[Content | None, bytes]]) -> bytes:
    """The sources are the objects that it sums up, oldest first, each as it was understood and as it is stored."""
    result: Json | None = None
    for content, stored in sources:
        text, understood = gzip.decompress(stored), msgspec.json.encode(content)
        if len(text) == len(understood):  # so nothing was left out
            continue
        result = result or msgspec.json.decode(msgspec.json.encode(summary))
        written, known = msgspec.json.decode(text), msgspec.json.decode(understood)
        if isinstance(content, Record):
            _add_record(written, known, result)
        else:
            _carry(written, known, result)
    return objects.encode(result or summary)


def _add_record(written: Json, known: Json, summary: Json) -> None:
    """A list adds to the summary's list of the same name, and any other value replaces the summary's."""
    for name in written.keys() - set(Record.__struct_fields__):
        is_list = isinstance(written[name], list) and isinstance(summary.get(name), list)
        summary[name] = summary[name] + written[name] if is_list else written[name]
    _carry(written.get("stored"), known.get("stored"), summary.get("events"))
    _carry(written.get("annotations"), known.get("annotations"), summary.get("annotations"))
    _carry([written.get("lineage")], [known.get("lineage")], summary.get("lineage"))


def _carry(written: Any, known: Any, new: Any) -> None:
    if written == known:
        return
    if isinstance(written, dict) and isinstance(known, dict) and isinstance(new, dict):
        for name, value in written.items():
            if name in known:
                _carry(value, known[name], new.get(name))
            else:
                new.setdefault(name, value)
    elif isinstance(written, list) and isinstance(known, list) and isinstance(new, list):
        by_identity = {_identity(item): item for item in new if isinstance(item, dict)}
        for item, known_item in zip(written, known, strict=False):
            if isinstance(item, dict):
                _carry(item, known_item, by_identity.get(_identity(item)))


def _identity(item: Json) -> str:
    fields = item.get("row", item)
    return repr([fields.get(name) for name in (*_IDENTITY, *_IDENTITY_OF_OTHERS)])
