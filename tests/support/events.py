"""Making events, reading them, and checking them against the classes that OpenLineage generates from its spec."""

import enum
import json
import sys
import types
import typing
import uuid
from datetime import datetime, timedelta, timezone

import attrs
from jsonschema import Draft202012Validator, FormatChecker
from openlineage.client import event_v2, facet_v2
from openlineage.common.provider.dbt import facets as dbt_facets

from dbt_oci_lineage.catalog.oci.payload import prepare
from dbt_oci_lineage.events.event import parse_event
from dbt_oci_lineage.settings.keys import Settings
from support.site import REPOSITORY

_MODULES = [dbt_facets, *(module for module in vars(facet_v2).values() if isinstance(module, types.ModuleType))]
_FACETS = {
    kind._get_schema(): kind
    for module in _MODULES
    for kind in vars(module).values()
    if isinstance(kind, type) and "_get_schema" in vars(kind)
}
_SCHEMAS = [json.loads(path.read_text()) for path in REPOSITORY.glob("docs/reference/facets/*.json")]
_OWN_FACETS = {schema["$id"]: Draft202012Validator(schema) for schema in _SCHEMAS}


def content(name="job", second=0, kind="COMPLETE", **more):
    return {
        "eventType": kind,
        "eventTime": (datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(seconds=second)).isoformat(),
        "producer": "https://example.com/producer",
        "schemaURL": event_v2.RunEvent._get_schema(),
        "run": {"runId": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{name} {second}"))},
        "job": {"namespace": "tests", "name": name},
    } | more


def event(*args, **more):
    return parse_event(content(*args, **more))


def payload(*args, **more):
    return prepare(event(*args, **more), Settings())


def last(name):
    return name.rpartition(".")[2]


def writers(events, kind="COMPLETE"):
    """By the last part of the name of the table that each writes."""
    return {last(e["outputs"][0]["name"]): e for e in events if e["eventType"] == kind and e["outputs"]}


def of_job(events, ending):
    return [event for event in events if event["job"]["name"].endswith(ending)]


def states(events, ending):
    return [event["eventType"] for event in of_job(events, ending)]


def inputs(event):
    return sorted(dataset["name"] for dataset in event["inputs"])


def schema(dataset):
    return [(field["name"], field.get("type")) for field in dataset["facets"].get("schema", {}).get("fields", [])]


def origins(event):
    fields = event["outputs"][0]["facets"].get("columnLineage", {}).get("fields", {})
    return {name: sorted(f"{last(i['name'])}.{i['field']}" for i in f["inputFields"]) for name, f in fields.items()}


def assertions(events):
    return {
        (last(dataset["name"]), verdict["assertion"], verdict.get("column")): verdict
        for event in events
        for dataset in event["inputs"]
        for verdict in dataset.get("inputFacets", {}).get("dataQualityAssertions", {}).get("assertions", [])
    }


def assert_valid(events):
    assert events
    for each in events:
        assert datetime.fromisoformat(each["eventTime"]).tzinfo
        _check(each, event_v2.RunEvent)


def _check(value, kind):
    arguments = [argument for argument in typing.get_args(kind) if argument is not type(None)]
    origin = typing.get_origin(kind)
    if origin in (types.UnionType, typing.Union):
        _check(value, arguments[0])
    elif origin in (list, dict):
        assert isinstance(value, origin)
        for item in value if origin is list else value.values():
            _check(item, arguments[-1])
    elif attrs.has(kind):
        if "_schemaURL" in value:
            assert all(FormatChecker().conforms(value[name], "uri") for name in ("_producer", "_schemaURL"))
            if value["_schemaURL"].startswith("urn:dbt-oci"):
                address, _, base = value["_schemaURL"].partition("#/$defs/")
                assert base == kind.__name__
                (validator := _OWN_FACETS[address]).validate(value)
                assert set(value) <= set(validator.schema["$defs"][base]["properties"])
                return
            if value["_schemaURL"].endswith("/RunFacet"):
                return
            is_model = value["_schemaURL"].endswith("/DatasetFacet")
            kind = dbt_facets.DbtModelDatasetFacet if is_model else _FACETS[value["_schemaURL"]]
        _check_object(value, kind)
    elif isinstance(kind, enum.EnumMeta):
        kind(value)
    elif kind is not typing.Any:
        assert isinstance(value, kind), (value, kind)


def _check_object(value, kind):
    fields = attrs.fields_dict(kind)
    hints = typing.get_type_hints(kind, localns=vars(sys.modules[kind.__module__]))
    assert {name for name, field in fields.items() if field.default is attrs.NOTHING and field.init} <= set(value)
    for name, item in value.items():
        _check(item, hints[name])
        if name in ("uri", "producer", "runId"):
            assert FormatChecker().conforms(item, "uuid" if name == "runId" else "uri"), item
