"""dbt's manifest, versions 2 to 12, reduced to what lineage needs."""

import contextlib
import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from dbt_oci_lineage.dbt.code_readers import SemanticLayer, code_readers, code_words, words
from dbt_oci_lineage.dbt.model import CHANGES_SESSION, ColumnReader, Manifest, ManifestExposure, Node
from dbt_oci_lineage.events.facets import Json, section
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.secrets.known import remember_defaults, without_secret_values
from dbt_oci_lineage.util.text import one_line

log = logging.getLogger(__name__)

T = TypeVar("T")

NEWEST_VERSION = 12
_CONFIG_KEYS = frozenset(
    {
        *("materialized", "access", "group", "owner", "contract", "full_refresh", "incremental_strategy", "unique_key"),
        *("incremental_predicates", "on_schema_change", "partition_by"),
        *("predicates", "merge_update_columns", "merge_exclude_columns", "on_configuration_change"),
        *("event_time", "batch_size", "begin", "lookback"),
        *("strategy", "updated_at", "check_cols", "hard_deletes", "snapshot_meta_column_names"),
        *("location", "format", "sql_header"),
        *("column_types", "delimiter", "quote_columns", "severity", "warn_if", "error_if", "where", "fail_calc"),
    }
)
_INCREMENTAL_BLOCK = re.compile(r"\{%-?\s*if\b[^%]*\bis_incremental\(\)[^%]*%\}(.*?)\{%-?\s*endif", re.S)
_FROM_THIS = re.compile(
    r"\bselect\b((?:(?!\bselect\b).)*?)\bfrom\s*\{\{-?\s*this\s*-?\}\}(?!\s*(?:as\b|\w+\s+where))", re.S | re.I
)
_ENABLED_BY_JINJA = re.compile(r"""\benabled['"]?\s*[=:]\s*(?!\s|false\b)""", re.I)
_MALFORMED = (msgspec.MsgspecError, LookupError, TypeError, AttributeError, ValueError)


class ArtifactMetadata(Struct, frozen=True):
    dbt_schema_version: str = ""
    dbt_version: str | None = None
    invocation_id: str | None = None
    generated_at: datetime | None = None
    invocation_started_at: datetime | None = None
    project_name: str | None = None
    adapter_type: str | None = None


class _NodeConfig(Struct):
    """The parts of a node's configuration that lineage computes with, so that a malformed one is caught here."""

    materialized: str | None = None
    contract: Json | None = None
    column_types: Json | None = None
    delimiter: str | None = None
    unique_key: str | list[str] | bool | None = None
    updated_at: str | None = None
    snapshot_meta_column_names: dict[str, str | None] | None = None


class RawManifest(Struct, frozen=True):
    """A manifest whose nodes are not yet decoded, so that a malformed one costs only itself."""

    metadata: ArtifactMetadata
    nodes: dict[str, Raw]
    sources: dict[str, Raw] = {}
    unit_tests: dict[str, Raw] = {}
    functions: dict[str, Raw] = {}
    exposures: dict[str, Raw] = {}
    semantic_models: dict[str, Json] = {}
    metrics: dict[str, Json] = {}
    saved_queries: dict[str, Json] = {}
    groups: dict[str, Json] = {}
    disabled: dict[str, Raw] | list[Raw] | None = None  # a list in old manifests


def decode_json(text: str | bytes, shape: type[T]) -> T:
    # dbt writes Python's JSON, which allows Infinity, NaN and lone surrogates. They become text.
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        standard = json.dumps(json.loads(text, parse_constant=str), ensure_ascii=False)
        return msgspec.json.decode(standard.encode(errors="replace"), type=shape)


def parse(raw: RawManifest) -> Manifest:
    version = re.search(r"/v(\d+)\.json", raw.metadata.dbt_schema_version)
    if version and int(version[1]) > NEWEST_VERSION:
        log.warning(
            "dbt's manifest is v%s, and dbt-oci knows up to v%d, so some lineage may be missing.",
            version[1],
            NEWEST_VERSION,
        )
    group_owners = {group.get("name"): group.get("owner") or {} for group in raw.groups.values()}
    nodes: dict[str, Node] = {}
    contents: dict[str, Json] = {}
    faults: list[str] = []
    for unique_id, entry in (raw.nodes | raw.sources | raw.unit_tests | raw.functions).items():
        with _noting(unique_id, faults):
            contents[unique_id] = msgspec.json.decode(entry)
            nodes[unique_id] = msgspec.convert(_reshape(contents[unique_id], group_owners), Node)
    of_code: dict[str, tuple[ColumnReader, ...]] = defaultdict(tuple)
    for unique_id, reading in nodes.items():
        with _noting(unique_id, faults):
            for read, reader in code_readers(reading, contents[unique_id], nodes):
                of_code[read] += (reader,)
    graph = Manifest(nodes)
    readers = raw.semantic_models | raw.metrics | raw.saved_queries
    exposures: dict[str, tuple[ManifestExposure, ...]] = defaultdict(tuple)
    owners: dict[str, tuple[str, ...]] = {}
    tags: dict[str, tuple[str, ...]] = {}
    labels: dict[str, str] = {}
    for unique_id, entry in raw.exposures.items():
        with _noting(unique_id, faults):
            content = msgspec.json.decode(entry)
            for parent in graph.datasets(_parents(content)):
                exposures[parent.unique_id] += (msgspec.convert(content, ManifestExposure),)
            readers[unique_id] = content
            owners[unique_id] = tuple(_owners(content.get("owner")))
            if own := _exposure_tags(content):
                tags[unique_id] = own
            if content.get("label"):
                labels[unique_id] = str(content["label"])
    layer = SemanticLayer(readers)
    semantic: dict[str, tuple[ColumnReader, ...]] = defaultdict(tuple)
    for unique_id in readers:
        with _noting(unique_id, faults):
            for node, reader in layer.readers(unique_id).items():
                semantic[node] += (reader,)
    disabled = raw.disabled if isinstance(raw.disabled, dict) else {}
    left_out = frozenset({*raw.nodes, *raw.sources, *raw.unit_tests, *disabled} - nodes.keys())
    turned_off = frozenset(unique_id for unique_id in left_out & disabled.keys() if _is_turned_off(disabled[unique_id]))
    return Manifest(
        nodes,
        exposures=dict(exposures),
        left_out=left_out,
        faults=tuple(faults),
        semantic_readers=dict(semantic),
        turned_off=turned_off,
        code_readers=dict(of_code),
        exposure_owners=owners,
        exposure_tags=tags,
        exposure_labels=labels,
        overrides_ref=any(_calls_own_ref(contents[unique_id]) for unique_id in nodes),
    )


def _exposure_tags(exposure: Json) -> tuple[str, ...]:
    # dbt has them in the exposure itself, or from 1.10 in its config.
    given = (each.get("tags") or () for each in (exposure, section(exposure, "config")))
    return tuple(dict.fromkeys(str(tag) for tags in given for tag in ([tags] if isinstance(tags, str) else tags)))


@contextlib.contextmanager
def _noting(unique_id: str, faults: list[str]) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        faults.append(
            f"Skipped {unique_id}, because its entry in the manifest could not be parsed ({one_line(error)})."
        )


class _Disabled(Struct):
    raw_code: str | None = None
    unrendered_config: Json | None = None


def _is_turned_off(entry: Raw) -> bool:
    """Return whether a plain `false` disables it, and not Jinja that another target may answer otherwise."""
    try:
        versions = msgspec.json.decode(entry, type=list[_Disabled])
    except msgspec.MsgspecError:
        return False  # so it is not called removed
    is_false = all((each.unrendered_config or {}).get("enabled") is False for each in versions)
    return is_false and not any(_ENABLED_BY_JINJA.search(each.raw_code or "") for each in versions)


def _reshape(node: Json, group_owners: dict[Any, Json]) -> Json:
    config = node.get("config") or {}
    msgspec.convert(config, _NodeConfig)
    test = node.get("test_metadata") or {}
    meta = without_secret_values(section(node, "source_meta") | section(node, "meta") | section(config, "meta"))
    remember_defaults(node.get("raw_code") or "")
    group = group_owners.get(node.get("group") or config.get("group") or "", {})
    column = node.get("column_name") or (test.get("kwargs") or {}).get("column_name")
    blocks = " ".join(_INCREMENTAL_BLOCK.findall(node.get("raw_code") or ""))
    written = config | (node.get("unrendered_config") or {})
    fields = {
        "unique_id": node["unique_id"],
        "name": node["name"],
        "relation": _relation(node),
        "deferred": _relation(node["defer_relation"]) if node.get("defer_relation") else None,
        "parents": _parents(node),
        "package": node.get("package_name"),
        "file": (node.get("original_file_path") or "").replace("\\", "/"),
        "package_dir": node.get("root_path"),
        "checksum": node["checksum"].get("checksum") if isinstance(node.get("checksum"), dict) else None,
        "fqn": node.get("fqn"),
        **{f"{kind}_hash": value for kind, value in node.get("hashes", {}).items()},  # the observer adds them
        "required_columns": list(_required_columns(node)),
        "changed_at": node.get("created_at"),
        "language": node.get("language"),
        "code": node.get("compiled_code") or node.get("compiled_sql"),
        "description": node.get("description"),
        "preamble": _preamble(config),
        "incremental_words": sorted(words(blocks)),
        "own_words": sorted(code_words(" ".join(_FROM_THIS.findall(blocks)))),
        "raw_code": node.get("raw_code"),
        "place": {key: str(written[key]) for key in ("database", "schema", "alias") if written.get(key)},
        "columns": list(map(_column, (node.get("columns") or {}).values())),
        "config": {key: value for key, value in config.items() if key in _CONFIG_KEYS and value is not None},
        "tags": node.get("tags"),
        "meta": meta,
        "owners": list(_owners(meta.get("owner") or meta.get("owners") or group)),
        "has_freshness": _has_freshness(node.get("freshness") or config.get("freshness") or {}),
        "test_name": test.get("name"),
        "tested_node": _attached_node(node) or _tested_parent(node, test),
        "tested_column": column if isinstance(column, str) else None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _column(column: Json) -> Json:
    config = column.get("config") or {}
    tags: list[str] = []
    for given in filter(None, (column.get("tags"), config.get("tags"))):
        tags += [given] if isinstance(given, str) else given
    meta = without_secret_values(section(column, "meta") | section(config, "meta"))
    return column | {"tags": list(dict.fromkeys(tags)), "meta": meta}


def _required_columns(node: Json) -> Iterator[str]:
    def forbids_null(constraint: Json) -> bool:
        return constraint.get("type") in ("not_null", "primary_key")

    for constraint in filter(forbids_null, node.get("constraints") or ()):
        yield from constraint.get("columns") or ()
    for column in (node.get("columns") or {}).values():
        if any(map(forbids_null, column.get("constraints") or ())):
            yield column["name"]


def _preamble(config: Json) -> list[str]:
    """Return the pre-hooks and then the header, as dbt runs them, if any of them changes the session."""
    hooks = config.get("pre-hook") or config.get("pre_hook") or ()
    texts = [*(hook["sql"] if isinstance(hook, dict) else hook for hook in hooks), config.get("sql_header")]
    written = [text for text in texts if isinstance(text, str)]
    return written if any(map(CHANGES_SESSION.search, written)) else []


def _relation(node: Json) -> Json:
    # dbt-oracle writes the text "None" when the profile names no database.
    database = None if node.get("database") == "None" else node.get("database")
    identifier = node.get("identifier") or node.get("alias") or node["name"]
    relation = {"database": database, "schema": node.get("schema"), "identifier": identifier}
    quoting = node.get("quoting") if node.get("resource_type") == "source" else None
    return relation | {"rendered": node.get("relation_name"), "source_quoting": quoting}


def _parents(node: Json) -> list[str]:
    return list(dict.fromkeys((node.get("depends_on") or {}).get("nodes") or ()))


def _calls_own_ref(node: Json) -> bool:
    macros = (node.get("depends_on") or {}).get("macros") or ()
    return any(str(macro).endswith((".ref", ".source")) for macro in macros)


def _owners(owner: object) -> Iterator[str]:
    if isinstance(owner, list):
        for each in owner:
            yield from _owners(each)
    elif isinstance(owner, dict):
        yield from _owners(owner.get("name") or owner.get("email"))
    elif owner:
        yield str(owner)


def _has_freshness(limits: Json) -> bool:
    return any((limits.get(key) or {}).get("count") is not None for key in ("warn_after", "error_after"))


def _attached_node(test: Json) -> str | None:
    # A package's test stays attached to the package's model when a project overrides that, but reads the new one.
    attached: str | None = test.get("attached_node")
    parents = _parents(test)
    if not attached or attached in parents:
        return attached
    return next((parent for parent in parents if NodeId.of(parent).label == NodeId.of(attached).label), attached)


def _tested_parent(node: Json, test: Json) -> str | None:
    # Tests on sources, and all tests in old manifests, say what they test only in their `model` argument.
    if node.get("resource_type") != "test":
        return None
    parents = _parents(node)
    names = re.findall(r"""['"]([^'"]+)['"]""", str((test.get("kwargs") or {}).get("model", "")))
    named = [parent for parent in parents if names and parent.endswith("." + ".".join(names))]
    candidates = named or parents
    return candidates[0] if len(candidates) == 1 else None
