"""Facets as plain JSON. The library's classes give only their schemas' URLs, because building them is far slower."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import attrs
import msgspec

from dbt_oci_lineage.dbt.model import DocumentedColumn, Node
from dbt_oci_lineage.events.facets import PRODUCER, Json

_CLASSES: dict[str, Any] = {}  # by their schemas' URLs, for the facets made so far


def facet(kind: Any, /, **fields: Any) -> Json:
    return {"_producer": PRODUCER, "_schemaURL": _schema_url(kind), **present(fields)}


def present(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def tags_facet(kind: Any, node: Node, columns: Mapping[str, DocumentedColumn] | None = None) -> Json | None:
    tags = [
        *tags_of(node),
        *(tag | {"field": name} for name, each in (columns or {}).items() for tag in tags_of(each)),
    ]
    return facet(kind, tags=tags) if tags else None


def tags_of(owner: Node | DocumentedColumn) -> Iterator[Json]:
    yield from ({"key": tag, "value": "true", "source": "DBT"} for tag in owner.tags)
    for key, value in owner.meta.items():
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
        yield {"key": key, "value": text, "source": "DBT_META"}


def ownership_facet(kind: Any, node: Node) -> Json | None:
    return facet(kind, owners=[{"name": owner} for owner in node.owners]) if node.owners else None


def as_class(content: Json) -> Any:
    """Return one of our facets as the library's class for it. One that has no class, or lacks a field, stays JSON."""
    try:
        made = msgspec.convert(content, _CLASSES[content["_schemaURL"]])
    except (KeyError, msgspec.ValidationError):
        return content
    _clear_defaults(made, content)
    return made


def _clear_defaults(made: Any, content: Any) -> None:
    # The classes fill in empty lists, which would make the event differ from the one that is stored.
    if attrs.has(type(made)):
        for name in attrs.fields_dict(type(made)):
            if name in content:
                _clear_defaults(getattr(made, name), content[name])
            else:
                setattr(made, name, None)
    elif isinstance(made, list | dict):
        for key in made if isinstance(made, dict) else range(len(made)):
            _clear_defaults(made[key], content[key])


@cache
def _schema_url(kind: Any) -> str:
    url = str(kind._get_schema())
    if not kind.__module__.endswith(".base"):  # a base class has no fields
        _CLASSES[url] = kind
    return url
