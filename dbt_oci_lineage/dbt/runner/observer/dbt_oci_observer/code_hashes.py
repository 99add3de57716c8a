"""Hashes of what a node is made from, as it is written. They are the same however the node compiles.

The code hash covers its code, macros, variables, config and parents, and shows that it was not edited. The place hash
covers what names its table, and tells a table that has moved from one that a variable names for each tenant. The
variables hash shows whether a value that is masked in its SQL may have changed. Each hook has a hash of its own.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict
from functools import cache, cached_property
from typing import Any

_TABLES = ("model", "seed", "snapshot", "source")
_WORD = re.compile(r"\w+")
_VAR = re.compile(r"""\bvar\s*\(\s*(?:\\?['"]([^'"\\]+)\\?['"]\s*[,)])?""")  # with no name if that is computed
_ANY_MACRO = re.compile(r"\bcontext\s*(?:\[|\.get\b)")
_READS_GRAPH = re.compile(r"\bgraph\s*(?:\[|\.(?:nodes|sources|metrics|exposures|groups|get)\b)")
_PLACE_KEYS = ("database", "schema", "alias", "target_database", "target_schema")
_PLACE = re.compile(rf"\b({'|'.join(_PLACE_KEYS)})\s*=\s*((?:[^,\n()]|\([^()]*\))*)")
_NAMING_MACROS = "generate_database_name generate_schema_name generate_alias_name"
_COLUMN_KEYS = ("name", "data_type", "quote", "constraints", "meta", "tags")


class Hasher:
    def __init__(self, manifest: Any, config: Any, entries: dict[str, Any]) -> None:
        from dbt.adapters.factory import get_adapter_package_names

        self._config, self._entries = config, entries
        self._macros = _macros_by_name(manifest, get_adapter_package_names(config.credentials.type))
        self.tables = sorted(id for id in entries if entries[id]["resource_type"] in _TABLES)
        self.of_code, self._of_text = cache(self._hash_code), cache(self._hash_text)
        self._variables, self._used_by = cache(self._declared_variables), cache(self._find_used)

    def hashes(self, unique_id: str, written_target: dict[str, Any]) -> dict[str, str]:
        kind = self._entries[unique_id]["resource_type"]
        if kind == "test":
            return {"code": self.of_code(unique_id)}
        if kind == "operation":
            return {"hooks": self.of_hooks(unique_id)}
        if kind not in _TABLES:
            return {}
        return {
            "code": self.of_code(unique_id),
            "place": self.of_place(unique_id, written_target),
            "variables": self.of_variables(unique_id),
            "hooks": self.of_hooks(unique_id),
        }

    def of_place(self, unique_id: str, written_target: dict[str, Any]) -> str:
        entry = self._entries[unique_id]
        in_file = dict(_PLACE.findall(entry.get("raw_code", "")))  # dbt has rendered these in `unrendered_config`
        written = [in_file.get(key) or entry.get("unrendered_config", {}).get(key) for key in _PLACE_KEYS]
        own = _as_text(_declared(entry) if entry["resource_type"] == "source" else written)
        target = _as_text([written_target.get(key) for key in ("schema", "dataset")])
        texts = self._with_all_used({own, target, _NAMING_MACROS}, entry["package_name"], with_given_variables=False)
        return _hash(" ".join(texts))

    def of_variables(self, unique_id: str) -> str:
        """Hash the values of its variables, with its own code, so that only someone who has that can guess at one."""
        entry = self._entries[unique_id]
        code = entry.get("raw_code", "")
        used = self._all_used({code}, entry["package_name"], with_given_variables=True)
        return _hash(" ".join([code, *sorted(text for text in used if text.startswith("["))]))

    def of_hooks(self, unique_id: str) -> str:
        """Hash each of its hooks, or the project's hook that it is. A space stands between the hashes."""
        entry = self._entries[unique_id]
        texts = [hook["sql"] for key in ("pre-hook", "post-hook") for hook in entry["config"].get(key) or ()]
        if entry["resource_type"] == "operation":
            texts = [entry["raw_code"]]
        # `config()` has put this target's name of the table into a hook that was joined from `this`.
        written = (text.replace(entry.get("relation_name") or "{{ this }}", "{{ this }}") for text in texts)
        used = (self._with_all_used({text}, entry["package_name"], with_given_variables=True) for text in written)
        return " ".join(_hash(" ".join(each)) for each in used)

    def _hash_code(self, unique_id: str) -> str:
        entry = self._entries[unique_id]
        texts = {entry.get("raw_code", ""), _as_text(_declared(entry))}
        parents = entry.get("depends_on", {}).get("nodes", ())
        configs = {id: self._entries[id]["config"] for id in parents if id in self._entries}
        inlined = [self.of_code(id) for id in configs if configs[id].get("materialized") == "ephemeral"]
        used = self._with_all_used(texts, entry["package_name"], with_given_variables=True)
        return _hash(" ".join(sorted([*used, *parents, *inlined])))

    def _with_all_used(self, texts: set[str], package: str, *, with_given_variables: bool) -> list[str]:
        """Hash these texts, and each macro and variable that they lead to."""
        return sorted(map(self._of_text, self._all_used(texts, package, with_given_variables=with_given_variables)))

    def _all_used(self, texts: set[str], package: str, *, with_given_variables: bool) -> set[str]:
        """Add the code of each macro that the texts lead to, and each variable as a JSON list of its name and value."""
        pending = list(texts)
        while pending:
            more = self._used_by(pending.pop(), package, with_given_variables=with_given_variables) - texts
            texts |= more
            pending += more
        return texts

    def _find_used(self, text: str, package: str, *, with_given_variables: bool) -> frozenset[str]:
        macros, names = self._macros, _VAR.findall(text)
        variables = self._variables(package) | (self._config.cli_vars if with_given_variables else {})
        called = macros.keys() if _ANY_MACRO.search(text) else macros.keys() & set(_WORD.findall(text))
        read = variables.keys() if "" in names else variables.keys() & set(names)
        return frozenset({*(macros[name] for name in called), *(_as_text([name, variables[name]]) for name in read)})

    def _declared_variables(self, package: str) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for project in filter(None, [(self._config.dependencies or {}).get(package), self._config]):
            declared = project.vars.to_dict()
            values |= declared | (declared[package] if isinstance(declared.get(package), dict) else {})
        return values

    def _hash_text(self, text: str) -> str:
        return _hash(text + self._of_graph if _READS_GRAPH.search(text) else text)

    @cached_property
    def _of_graph(self) -> str:
        return _hash(_as_text([[id, _declared(self._entries[id])] for id in self.tables]))


def _macros_by_name(manifest: Any, dbts_packages: list[str]) -> dict[str, str]:
    """Return the code of the project's and its packages' macros, under each word that can lead to one."""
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
    if entry["resource_type"] == "test":
        return [entry.get("test_metadata"), entry.get("unrendered_config")]
    columns = [[column.get(key) for key in _COLUMN_KEYS] for column in entry.get("columns", {}).values()]
    return [entry.get("checksum"), entry.get("unrendered_config"), entry.get("meta"), entry.get("constraints"), columns]


def _as_text(value: Any) -> str:
    return json.dumps(value, default=str, skipkeys=True, ensure_ascii=False)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20]
