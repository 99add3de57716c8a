"""Readers of columns that are not models: tests, hooks and functions. Their code is known only by its words."""

import json
import re
from collections.abc import Iterator, Mapping

from dbt_oci_lineage.dbt.model import ColumnReader, Node, ResourceType
from dbt_oci_lineage.dbt.semantic_layer import words
from dbt_oci_lineage.events.facets import Json, listed, section

COLUMN_TEST = "column test"  # its one word is certainly a column

_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/|\{#.*?#\}", re.S)
_JINJA = re.compile(r"\{[{%].*?[}%]\}", re.S)
_REFERENCE = re.compile(r"\b(?:ref|source|config|var|env_var)\s*\(([^()]*)\)")
_ALIAS = re.compile(r"(?i)\bas\s+\w+")
_NOT_COLUMNS = ("model", "to", "column_name", "field", "values", "value_set", "compare_model")


def code_words(code: str) -> set[str]:
    """Within Jinja, a quoted word may be a column that a macro is given."""
    code = _REFERENCE.sub(" ", _COMMENT.sub(" ", code))
    return words(_ALIAS.sub(" ", _JINJA.sub(lambda call: call[0].replace("'", " "), code)))


def code_readers(node: Node, entry: Json, nodes: Mapping[str, Node]) -> Iterator[tuple[str, ColumnReader]]:
    """Yield each test, hook and function, with a node whose columns it may name."""

    def reader(kind: str, named: set[str]) -> ColumnReader:
        return ColumnReader(node.unique_id, node.name, kind, tuple(sorted(named)))

    if node.kind is ResourceType.UNIT_TEST:
        for model in (nodes[parent] for parent in node.parents[:1] if parent in nodes):
            yield model.unique_id, reader("unit test", _fixture_columns(section(entry, "expect")))
            for given in listed(entry, "given"):
                read = _named_in(str(given.get("input")), model)
                yield from ((each, reader("unit test", _fixture_columns(given))) for each in read)
    elif node.test_name:
        arguments = section(entry, "test_metadata", "kwargs")
        others = [parent for parent in node.parents if parent != node.tested_node] or node.parents
        columns = [(node.tested_node, node.tested_column)]
        if others:
            columns.append((others[0], arguments.get("field")))  # as in `relationships`
        for parent, column in columns:
            if not parent or not isinstance(column, str):
                continue
            if re.fullmatch(r'\w+|"[^"]+"', column):
                yield parent, reader(COLUMN_TEST, {column.strip('"').lower()})
            else:
                yield parent, reader("test", words(column))
        texts = [json.dumps(value).replace('"', " ") for name, value in arguments.items() if name not in _NOT_COLUMNS]
        if node.tested_node and (named := code_words(" ".join([*texts, str(node.config.get("where", ""))]))):
            yield node.tested_node, reader("test", named)
    elif node.kind in (ResourceType.TEST, ResourceType.FUNCTION, ResourceType.OPERATION):
        kind = "hook" if node.kind is ResourceType.OPERATION else str(node.kind)
        yield from ((parent, reader(kind, code_words(node.raw_code))) for parent in node.parents)
    else:
        for sql in _hooks(section(entry, "config")):
            read = _named_in(sql, node)
            if re.search(r"\bthis\b", sql):
                read.append(node.unique_id)
            yield from ((parent, reader("hook", code_words(sql))) for parent in read)


def _hooks(config: Json) -> Iterator[str]:
    for key in ("pre-hook", "pre_hook", "post-hook", "post_hook"):
        yield from (str(hook["sql"] if isinstance(hook, dict) else hook) for hook in config.get(key) or ())


def _named_in(text: str, node: Node) -> list[str]:
    """The parents that its `ref` and `source` calls name."""
    names = ["." + ".".join(re.findall(r"""['"]([^'"]+)['"]""", call)) for call in _REFERENCE.findall(text)]
    return [parent for parent in node.parents if re.sub(r"\.v\d+$", "", parent).endswith(tuple(names))]


def _fixture_columns(fixture: Json) -> set[str]:
    return {str(name).lower() for row in listed(fixture, "rows") for name in row}
