"""Whether the published tables are attached to those that the catalog has harvested. It only reads."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec import Struct

from dbt_oci_lineage.catalog.oci.harvest import Harvest, Harvested
from dbt_oci_lineage.catalog.oci.resources import CallFailed, EntityLineage, LineageObject, Resources
from dbt_oci_lineage.events.ids import DatasetId
from dbt_oci_lineage.events.privacy.filter import Filter
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.enums import EventType, StrEnum
from dbt_oci_lineage.util.reach import closure
from dbt_oci_lineage.util.text import some

_PROPERTIES = ("host", "port", "database")  # the others may be secret


class LinkStatus(StrEnum):
    LINKED = "linked"
    NOT_LINKED = "not linked"
    NOT_HARVESTED = "not harvested"
    UNKNOWN = "unknown"


class Verified(Struct, frozen=True):
    name: str
    verdict: LinkStatus
    namespace: str
    reason: str | None = None
    asset_key: str | None = None  # of the data asset that holds it


class Suggestion(Struct, frozen=True):
    """Settings that might link the unlinked tables of one data asset."""

    table: DatasetId  # the first of them
    asset: str
    properties: Mapping[str, str]
    settings: Mapping[str, object]
    problem: str | None = None  # why the properties could not be read


def published(
    events: Sequence[StoredEvent], settings: Settings, project: str | None = None
) -> dict[DatasetId, tuple[DatasetId, ...]]:
    """Return each table that was written, with its inputs, as the catalog was last told."""
    privacy = Filter(settings)
    privacy.learn_events(events)
    own = [event for event in events if project in (None, event.facts.project)]
    complete = sorted((e for e in own if e.event_type is EventType.COMPLETE), key=lambda event: event.event_time)
    tables = {}
    for event in privacy.new([event.as_run_event() for event in complete]):
        inputs = [DatasetId(each.namespace, each.name) for each in event.inputs]
        for table in (DatasetId(each.namespace, each.name) for each in event.outputs):
            tables[table] = tuple(each for each in inputs if each != table)
    return tables


def verify(resources: Resources, tables: Mapping[DatasetId, Sequence[DatasetId]], concurrency: int) -> list[Verified]:
    named = [table for output, inputs in tables.items() for table in (output, *inputs)]
    harvest = Harvest(resources, named)
    with ThreadPoolExecutor(concurrency) as pool:
        return sorted(pool.map(partial(_verified, resources, harvest), tables, tables.values()), key=lambda t: t.name)


def suggestions(resources: Resources, tables: Iterable[Verified], settings: Settings) -> Iterator[Suggestion]:
    first: dict[str, DatasetId] = {}
    for each in tables:
        if each.verdict is LinkStatus.NOT_LINKED and each.asset_key:
            first.setdefault(each.asset_key, DatasetId(each.namespace, each.name))
    for key, table in first.items():
        try:
            asset, _ = resources.data_asset(key)
        except CallFailed as error:
            yield Suggestion(table, key, {}, {}, str(error))
            continue
        given = {name: value for group in (asset.properties or {}).values() for name, value in group.items()}
        properties = {name: str(given[name]) for name in _PROPERTIES if given.get(name)}
        yield Suggestion(table, asset.name, properties, _worth_trying(table, properties, settings))


def _verified(resources: Resources, harvest: Harvest, table: DatasetId, inputs: Sequence[DatasetId]) -> Verified:
    candidates = harvest.find(table)
    verdict, reason = LinkStatus.UNKNOWN, harvest.problem
    if not table.place:
        reason = "Its name has no schema to look in."
    elif len(candidates) > 1:
        reason = (
            f"Several harvested tables have its name, in {', '.join(sorted({each.asset.name for each in candidates}))}."
        )
    elif not candidates:
        verdict = LinkStatus.UNKNOWN if harvest.problem else LinkStatus.NOT_HARVESTED
    elif not inputs:
        reason = "It is harvested, but has no inputs to look for."
    else:
        verdict, reason = _link(resources, harvest, candidates[0], inputs)
    return Verified(
        table.name, verdict, table.namespace, reason, candidates[0].asset.key if len(candidates) == 1 else None
    )


def _link(
    resources: Resources, harvest: Harvest, harvested: Harvested, inputs: Sequence[DatasetId]
) -> tuple[LinkStatus, str | None]:
    try:
        upstream = _upstream(resources.upstream(harvested.asset, harvested.entity), harvested.entity.key)
    except CallFailed as error:
        return LinkStatus.UNKNOWN, str(error)
    if upstream is None:
        return LinkStatus.UNKNOWN, "The catalog's lineage of it is not understood."
    missing = [table for table in inputs if not any(_is_same(table, each, harvest) for each in upstream)]
    # The catalog may leave out an input that it has not harvested.
    if not missing or (len(missing) < len(inputs) and not any(map(harvest.find, missing))):
        return LinkStatus.LINKED, None
    if harvest.problem:  # the table that is linked may be in the asset that could not be listed
        return LinkStatus.UNKNOWN, harvest.problem
    return LinkStatus.NOT_LINKED, f"Its lineage does not show {some([table.name for table in missing], 3)}."


def _upstream(pages: Sequence[EntityLineage], key: str) -> list[LineageObject] | None:
    """Return all that leads to this object, since processes lie between tables.

    Return None if the reply does not hold together.
    """
    objects = {each.object_key: each for page in pages for each in page.objects or ()}
    parents = defaultdict(set)
    for edge in (edge for page in pages for edge in page.relationships or ()):
        parents[edge.to_object_key].add(edge.from_object_key)
    reached = closure([key], parents.__getitem__) - {key}
    is_about_others = key not in objects and not reached and bool(objects)
    is_named = all(each in objects and objects[each].display_name for each in reached)
    return None if is_about_others or not is_named else [objects[each] for each in reached]


def _is_same(table: DatasetId, shown: LineageObject, harvest: Harvest) -> bool:
    name = (shown.display_name or "").lower()
    if name == table.name.lower() or any(each.entity.key == shown.object_key for each in harvest.find(table)):
        return True
    schema, own_name = table.place or ("", table.name.rpartition("/")[2])
    path = re.split(r"[/.]", (shown.parent_path or "").lower())
    return name == own_name.lower() and (not schema or not shown.parent_path or schema.lower() in path)


def _worth_trying(table: DatasetId, properties: Mapping[str, str], settings: Settings) -> dict[str, object]:
    """Return settings that make our names equal to the asset's properties.

    An Autonomous Database's asset has only `database`.
    """
    suggested: dict[str, object] = {}
    if host := properties.get("host"):
        address = ":".join(filter(None, (host, properties.get("port"))))
        namespace = f"{table.namespace.partition(':')[0]}://{address}"
        if namespace != table.namespace:
            suggested["namespace"] = namespace
    first, database = table.database, properties.get("database")
    rules = [{"from": pattern.pattern, "to": text} for pattern, text in settings.rename]
    prefix = f"^{re.escape(first)}\\." if first else "^"
    if database and database != first:
        suggested["rename"] = [*rules, {"from": prefix, "to": database.replace("\\", "\\\\") + "."}]
    elif first and not suggested:  # all else agrees, so the catalog may want SCHEMA.TABLE alone
        suggested["rename"] = [*rules, {"from": prefix, "to": ""}]
    return suggested
