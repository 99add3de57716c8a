"""Readers of columns that are not models: tests, hooks, functions and the semantic layer.

Their code is known only by its words.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from dbt_oci_lineage.dbt.model import ColumnReader, Node
from dbt_oci_lineage.events.facets import Json, listed, section
from dbt_oci_lineage.events.ids import NodeId, ResourceType
from dbt_oci_lineage.events.secrets.sql import scrub_sql

COLUMN_TEST, UNIT_TEST = "column test", "unit test"  # their words are certainly columns

_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/|\{#.*?#\}", re.S)
_JINJA = re.compile(r"\{[{%].*?[}%]\}", re.S)
_REFERENCE = re.compile(r"\b(?:ref|source|config|var|env_var)\s*\(([^()]*)\)")
_TABLE_OR_CONFIG = re.compile(r"\{\{-?\s*(ref|source|config)\s*\([^()]*\)\s*-?\}\}")
_ALIAS = re.compile(r"(?i)\bas\s+\w+")
_NOT_COLUMNS = ("model", "to", "column_name", "field", "values", "value_set", "compare_model")

Reads = set[tuple[str, str]]  # nodes, each with a word of an expression on it

_ELEMENTS = ("entities", "dimensions", "measures")
# As in "{{ Dimension('order__status') }}", inside JSON text.
_FILTER = re.compile(r"""(?:Dimension|Entity)\(\s*\\?['"](\w+)""")


def code_words(code: str) -> set[str]:
    # Within Jinja, a quoted word may be a column that a macro is given.
    code = _REFERENCE.sub(" ", _COMMENT.sub(" ", scrub_sql(code)))
    return words(_ALIAS.sub(" ", _JINJA.sub(lambda call: call[0].replace("'", " "), code)))


def code_readers(node: Node, entry: Json, nodes: Mapping[str, Node]) -> Iterator[tuple[str, ColumnReader]]:
    """Yield each test, hook and function, with a node whose columns it may name."""
    if node.kind is ResourceType.UNIT_TEST:
        yield from _of_unit_test(node, entry, nodes)
    elif node.test_name:
        yield from _of_generic_test(node, entry)
    elif node.kind in (ResourceType.TEST, ResourceType.FUNCTION, ResourceType.OPERATION):
        kind = "hook" if node.kind is ResourceType.OPERATION else str(node.kind)
        yield from ((parent, _reader(node, kind, code_words(node.raw_code))) for parent in node.parents)
    else:
        yield from _of_hooks(node, entry)


def sql_with_unique_ids(node: Node) -> str | None:
    """Return a singular test's SQL with a quoted unique id for each table, if words cannot tell whose column one is."""
    if node.kind is not ResourceType.TEST or node.test_name or len(node.parents) < 2:
        return None

    def rendered(call: re.Match[str]) -> str:
        if call[1] == "config":
            return ""
        return next((f'"{parent}"' for parent in _named_in(call[0], node)), call[0])

    sql = _TABLE_OR_CONFIG.sub(rendered, _COMMENT.sub(" ", scrub_sql(node.raw_code)))
    return None if _JINJA.search(sql) else sql


def _reader(node: Node, kind: str, named: set[str]) -> ColumnReader:
    return ColumnReader(node.unique_id, node.name, kind, tuple(sorted(named)))


def _of_unit_test(node: Node, entry: Json, nodes: Mapping[str, Node]) -> Iterator[tuple[str, ColumnReader]]:
    if not node.parents or not (model := nodes.get(node.parents[0])):
        return
    yield model.unique_id, _reader(node, UNIT_TEST, _fixture_columns(section(entry, "expect")))
    for given in listed(entry, "given"):
        for parent in _named_in(str(given.get("input")), model):
            yield parent, _reader(node, UNIT_TEST, _fixture_columns(given))


def _of_generic_test(node: Node, entry: Json) -> Iterator[tuple[str, ColumnReader]]:
    arguments = section(entry, "test_metadata", "kwargs")
    others = [parent for parent in node.parents if parent != node.tested_node] or node.parents
    columns = [(node.tested_node, node.tested_column)]
    if others:
        columns.append((others[0], arguments.get("field")))  # as in `relationships`
    for parent, column in columns:
        if not parent or not isinstance(column, str):
            continue
        if re.fullmatch(r'\w+|"[^"]+"', column):
            yield parent, _reader(node, COLUMN_TEST, {column.strip('"').lower()})
        else:
            yield parent, _reader(node, "test", words(column))
    texts = [json.dumps(value).replace('"', " ") for name, value in arguments.items() if name not in _NOT_COLUMNS]
    if node.tested_node and (named := code_words(" ".join([*texts, str(node.config.get("where", ""))]))):
        yield node.tested_node, _reader(node, "test", named)


def _of_hooks(node: Node, entry: Json) -> Iterator[tuple[str, ColumnReader]]:
    for sql in _hooks(section(entry, "config")):
        read = _named_in(sql, node)
        if re.search(r"\bthis\b", sql):
            read.append(node.unique_id)
        yield from ((parent, _reader(node, "hook", code_words(sql))) for parent in read)


def _hooks(config: Json) -> Iterator[str]:
    for key in ("pre-hook", "pre_hook", "post-hook", "post_hook"):
        yield from (str(hook["sql"] if isinstance(hook, dict) else hook) for hook in config.get(key) or ())


def _named_in(text: str, node: Node) -> list[str]:
    """Return the parents that the text's `ref` and `source` calls name."""
    names = ["." + ".".join(re.findall(r"""['"]([^'"]+)['"]""", call)) for call in _REFERENCE.findall(text)]
    return [parent for parent in node.parents if NodeId.of(parent).without_version.endswith(tuple(names))]


def _fixture_columns(fixture: Json) -> set[str]:
    return {str(name).lower() for row in listed(fixture, "rows") for name in row}


def words(code: str) -> set[str]:
    """Return the words that may be columns, in lower case. It masks first, since that would hide a secret."""
    code = scrub_sql(code).lower()
    without_strings = re.sub(r"'[^']*'", " ", code)
    quoted_names = re.findall(r'"([^"]+)"', code)
    return {*re.findall(r"(?!\d)[\w$#]+", without_strings), *quoted_names}


class SemanticLayer:
    def __init__(self, entries: Mapping[str, Json]) -> None:
        # `entries` are by unique id, and may include exposures.
        self._entries = entries
        self._models = [
            entry for unique_id, entry in entries.items() if NodeId.of(unique_id).kind is ResourceType.SEMANTIC_MODEL
        ]

    def readers(self, unique_id: str) -> dict[str, ColumnReader]:
        """Return the entry, once for each node that it reads."""
        entry, kind = self._entries[unique_id], NodeId.of(unique_id).kind
        by_node = defaultdict(list)
        for node, word in sorted(self._reads(unique_id, frozenset())):
            by_node[node].append(word)
        label = str(entry.get("type") or kind) if kind is ResourceType.EXPOSURE else kind.replace("_", " ")
        return {node: ColumnReader(unique_id, entry["name"], label, tuple(named)) for node, named in by_node.items()}

    def _reads(self, unique_id: str, above: frozenset[str]) -> Reads:
        entry = self._entries[unique_id]
        if NodeId.of(unique_id).kind is ResourceType.SEMANTIC_MODEL:
            return _of_elements(entry, (element for kind in _ELEMENTS for element in entry.get(kind) or ()))
        reads = self._of_filters(entry)
        for parent in set(_parents(entry)) & self._entries.keys() - above:
            if NodeId.of(parent).kind is ResourceType.SEMANTIC_MODEL:
                reads |= _of_metric(entry, self._entries[parent])
            else:
                reads |= self._reads(parent, above | {unique_id})
        return reads

    def _of_filters(self, entry: Json) -> Reads:
        # A dimension is named after the entities that lead to it, and may be followed by a grain.
        reads: Reads = set()
        parameters = [entry.get(key) for key in ("filter", "type_params", "query_params")]
        for path in map(str.lower, _FILTER.findall(json.dumps(parameters))):
            names = path.split("__")
            for model in self._models:
                if (entities := _named(model, "entities", names)) or model.get("primary_entity") in names:
                    reads |= _of_elements(model, (*entities, *_named(model, "dimensions", names[1:])))
        return reads


def _of_metric(metric: Json, model: Json) -> Reads:
    parameters = metric.get("type_params") or {}
    inputs = filter(None, (parameters.get("measure"), *(parameters.get("input_measures") or ())))
    measures = _named(model, "measures", [measure["name"].lower() for measure in inputs])
    if own := parameters.get("metric_aggregation_params"):  # from dbt 1.12, a metric may be its own measure
        measures.append(own | {"name": metric["name"], "expr": own.get("expr") or parameters.get("expr")})
    default = (model.get("defaults") or {}).get("agg_time_dimension")
    times = [str(measure.get("agg_time_dimension") or default).lower() for measure in measures]
    return _of_elements(model, (*measures, *_named(model, "dimensions", times)))


def _named(model: Json, kind: str, names: list[str]) -> list[Json]:
    return [element for element in model.get(kind) or () if element["name"].lower() in names]


def _of_elements(model: Json, elements: Iterable[Json]) -> Reads:
    named = {word for element in elements for word in words(str(element.get("expr") or element["name"]))}
    return {(node, word) for node in _parents(model)[:1] for word in named}


def _parents(entry: Json) -> list[str]:
    return list((entry.get("depends_on") or {}).get("nodes") or ())
