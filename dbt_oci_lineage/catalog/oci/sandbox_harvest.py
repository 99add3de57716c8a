"""Harvested tables for the sandbox, with the calls that `annotate` makes. They last as long as the process."""

import threading
import uuid
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dbt_oci_lineage.events.facets import Json

ASSET: Json = {"key": "warehouse", "displayName": "Sandbox warehouse", "typeKey": "database"}


class Answer(NamedTuple):
    status: int
    body: object
    etag: str | None = None

    @classmethod
    def error(cls, status: int, code: str) -> "Answer":
        return cls(status, {"code": code, "message": code})


class SandboxHarvest:
    def __init__(self, tables: Mapping[tuple[str, str], Iterable[str]]) -> None:
        """`tables` has the columns of each schema and table."""
        self.items: dict[str, Json] = {}  # by path, below the catalog's
        self._lists: dict[str, dict[str, Json]] = {}  # by path, and then by key
        self._lock = threading.Lock()
        self.items["types/table"] = {"key": "table", "customProperties": []}
        asset = f"dataAssets/{ASSET['key']}"
        self.items[asset] = dict(ASSET)
        folders = {schema: _new(displayName=schema) for schema, _ in tables}
        for folder in folders.values():
            self._add(f"{asset}/folders", folder)
        for (schema, name), columns in tables.items():
            entity = _new(displayName=name, typeKey="table", folderKey=folders[schema]["key"])
            self._add(f"{asset}/entities", entity)
            for column in columns:
                self._add(f"{asset}/entities/{entity['key']}/attributes", _new(displayName=column, typeKey="column"))

    def answer(self, method: str, path: str, query: Mapping[str, str], body: Json, etag: str | None) -> Answer | None:
        """Return None for a call that is not about the harvest."""
        folder, _, key = path.rpartition("/")
        is_list = key in ("folders", "entities", "attributes", "tags", "namespaces", "customProperties", "connections")
        with self._lock:
            if is_list and method == "GET":
                listed = self._lists.get(path, {}).values()
                return Answer(200, {"items": [i for i in listed if i.get("folderKey") == query.get("folderKey")]})
            if is_list and method == "POST":
                return Answer(200, self._add(path, _new(**body)))
            if key == "associateCustomProperties" and (kind := self.items.get(folder.removesuffix("/actions"))):
                kind["customProperties"] += [{"key": each} for each in body["customPropertyIds"]]
                return Answer(200, kind)
            if not (item := self.items.get(path)):
                return None
            if method == "DELETE":
                del self.items[path], self._lists[folder][key]
            if method == "PUT":
                return self._update(item, body, etag)
            return Answer(200, item, item.get("etag"))

    def _update(self, item: Json, body: Json, etag: str | None) -> Answer:
        if etag not in (None, item["etag"]):
            return Answer.error(412, "NoEtagMatch")
        associated = self.items.get(f"types/{item['typeKey']}", {}).get("customProperties", [])
        if any({"key": member["key"]} not in associated for member in body.get("customPropertyMembers", ())):
            return Answer.error(400, "InvalidParameter")
        item |= body | {"etag": uuid.uuid4().hex}
        return Answer(200, item, item["etag"])

    def _add(self, path: str, item: Json) -> Json:
        self.items[f"{path}/{item['key']}"] = self._lists.setdefault(path, {})[item["key"]] = item
        return item


def _new(**fields: object) -> Json:
    return {"key": uuid.uuid4().hex, "etag": uuid.uuid4().hex, **fields}
