"""A hash of all that a node's SQL is made from: its code, macros, variables, config and parents.

It is the same under every target, so it shows that a node was not edited, however the node compiles.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

_WORD = re.compile(r"\w+")
_VAR = re.compile(r"""\bvar\s*\(\s*(?:\\?['"]([^'"\\]+)\\?['"]\s*[,)])?""")  # with no name if that is computed
_ANY_MACRO = re.compile(r"\bcontext\s*(?:\[|\.get\b)")
_READS_GRAPH = re.compile(r"\bgraph\s*(?:\[|\.(?:nodes|sources|metrics|exposures|groups|get)\b)")
_COLUMN_KEYS = ("name", "data_type", "quote", "constraints", "meta", "tags")


def code_hashes(manifest: Any, config: Any, entries: dict[str, Any], secrets: Iterable[str]) -> dict[str, str]:
    """Hash the manifest entry of each model, seed, snapshot and source."""
    from dbt.adapters.factory import get_adapter_package_names

    macros = _macros_by_name(manifest, get_adapter_package_names(config.credentials.type))
    secrets = [secret for secret in secrets if len(secret) > 3]

    @cache
    def variables_of(package: str) -> dict[str, str]:
        projects = filter(None, [(config.dependencies or {}).get(package), config])
        values: dict[str, Any] = {}
        for declared in (project.vars.to_dict() for project in projects):
            scoped = declared.get(package)
            values |= declared | (scoped if isinstance(scoped, dict) else {})
        return {name: _as_text(value) for name, value in (values | config.cli_vars).items()}

    @cache
    def used_by(text: str, package: str) -> frozenset[str]:
        variables, names = variables_of(package), _VAR.findall(text)
        called = macros.keys() if _ANY_MACRO.search(text) else macros.keys() & set(_WORD.findall(text))
        read = variables.keys() if "" in names else variables.keys() & set(names)
        return frozenset({*(macros[name] for name in called), *(f"{name}={variables[name]}" for name in read)})

    @cache
    def of_text(text: str) -> str:
        for secret in secrets:  # a short one could be guessed from its hash
            text = text.replace(secret, "")
        return _hash(text + of_graph() if _READS_GRAPH.search(text) else text)

    @cache
    def of_graph() -> str:
        return _hash(_as_text([[id, _declared(entries[id])] for id in tables]))

    @cache
    def of_node(unique_id: str) -> str:
        entry = entries[unique_id]
        texts = {entry.get("raw_code", ""), _as_text(_declared(entry))}
        pending = list(texts)
        while pending:
            more = used_by(pending.pop(), entry["package_name"]) - texts
            texts |= more
            pending += more
        parents = entry.get("depends_on", {}).get("nodes", ())
        inlined = [of_node(id) for id in parents if id in ephemeral]
        return _hash(" ".join(sorted([*map(of_text, texts), *parents, *inlined])))

    tables = sorted(id for id in entries if id.startswith(("model.", "seed.", "snapshot.", "source.")))
    ephemeral = {id for id in tables if entries[id]["config"].get("materialized") == "ephemeral"}
    return {id: of_node(id) for id in tables}


def _macros_by_name(manifest: Any, dbts_packages: list[str]) -> dict[str, str]:
    """The code of the project's and its packages' macros, under each word that can lead to one."""
    code = defaultdict(list)
    for macro in manifest.macros.values():
        if macro.package_name not in dbts_packages:
            dispatched = macro.name.partition("__")[2]
            for name in {macro.name, dispatched} - {""}:
                code[name].append(macro.macro_sql)
    return {name: "\n".join(sorted(texts)) for name, texts in code.items()}


def _declared(entry: dict[str, Any]) -> list[Any]:
    if entry["resource_type"] == "source":
        schema = entry.get("unrendered_schema", entry["source_name"])
        return [entry.get("unrendered_database"), schema, entry["identifier"], entry.get("meta")]
    columns = [[column.get(key) for key in _COLUMN_KEYS] for column in entry.get("columns", {}).values()]
    return [entry.get("checksum"), entry.get("unrendered_config"), entry.get("meta"), entry.get("constraints"), columns]


def _as_text(value: Any) -> str:
    return json.dumps(value, default=str, skipkeys=True, ensure_ascii=False)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20]
