"""What semantic models, metrics and saved queries read, from their entries in the manifest."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from dbt_oci_lineage.dbt.model import ColumnReader
from dbt_oci_lineage.events.facets import Json

Reads = set[tuple[str, str]]  # nodes, each with a word of an expression on it

_ELEMENTS = ("entities", "dimensions", "measures")
# As in "{{ Dimension('order__status') }}", inside JSON text.
_FILTER = re.compile(r"""(?:Dimension|Entity)\(\s*\\?['"](\w+)""")


def words(code: str) -> set[str]:
    without_strings = re.sub(r"'[^']*'", " ", code.lower())
    quoted_names = re.findall(r'"([^"]+)"', code.lower())
    return {*re.findall(r"(?!\d)[\w$#]+", without_strings), *quoted_names}


class SemanticLayer:
    def __init__(self, entries: Mapping[str, Json]) -> None:
        """`entries` are by unique id, and may include exposures."""
        self._entries = entries
        self._models = [entry for unique_id, entry in entries.items() if unique_id.startswith("semantic_model.")]

    def readers(self, unique_id: str) -> dict[str, ColumnReader]:
        """Return the entry, once for each node that it reads."""
        entry, kind = self._entries[unique_id], unique_id.partition(".")[0]
        by_node = defaultdict(list)
        for node, word in sorted(self._reads(unique_id, frozenset())):
            by_node[node].append(word)
        kind = str(entry.get("type") or kind) if kind == "exposure" else kind.replace("_", " ")
        return {node: ColumnReader(unique_id, entry["name"], kind, tuple(named)) for node, named in by_node.items()}

    def _reads(self, unique_id: str, above: frozenset[str]) -> Reads:
        entry = self._entries[unique_id]
        if unique_id.startswith("semantic_model."):
            return _of_elements(entry, (element for kind in _ELEMENTS for element in entry.get(kind) or ()))
        reads = self._of_filters(entry)
        for parent in set(_parents(entry)) & self._entries.keys() - above:
            if parent.startswith("semantic_model."):
                reads |= _of_metric(entry, self._entries[parent])
            else:
                reads |= self._reads(parent, above | {unique_id})
        return reads

    def _of_filters(self, entry: Json) -> Reads:
        """A dimension is named after the entities that lead to it, and may be followed by a grain."""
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
