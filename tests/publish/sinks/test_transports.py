"""Our transport under other producers, and other transports under us."""

import gzip
import json
import os
import sys
import threading
from unittest import mock

import pytest
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
from support.events import assert_valid, content, writers
from support.servers import serving

from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_ID, DATA_ASSET_KEY

MODELS = {
    "models/base.sql": "{{ config(tags=['daily']) }} select 1 as id",
    "models/top.sql": "select id from {{ ref('base') }}",
}
FORKS = """
import os
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
from openlineage.client.uuid import generate_new_uuid

def emit(name):
    run, job = Run(str(generate_new_uuid())), Job("airflow", name)
    client.emit(RunEvent(eventType=RunState.COMPLETE, eventTime="2026-01-01T00:00:00Z", run=run, job=job))

client = OpenLineageClient()
emit("before")
if not os.fork():
    emit("child")
    os._exit(0)
os.wait()
emit("after")
"""


def own_transport(site):
    return {
        "type": "dbt_oci_lineage.OciTransport",
        "catalogId": CATALOG_ID,
        "dataAssetKey": DATA_ASSET_KEY,
        "authType": "api_key",
        "endpoint": site.catalog.url,
        "config_file": str(site.config_file),
        "state_dir": str(site.root / "state"),
    }


def only_openlineage_yml(site, transport):
    site.add_project(MODELS | {"openlineage.yml": json.dumps({"transport": transport})})
    site.env = {"HOME": site.env["HOME"]}


def run_event(state):
    given = content()
    return RunEvent(eventType=state, eventTime=given["eventTime"], run=Run(**given["run"]), job=Job(**given["job"]))


@pytest.mark.slow
def test_under_dbt_ol_with_the_same_names_as_ours(site):
    only_openlineage_yml(site, own_transport(site))
    theirs = writers(site.run("run", program="dbt-ol").received)
    ours = writers(site.run("run").received)
    assert set(theirs) == set(ours) == {"base", "top"}
    assert len(site.received) == 6  # and so our own run sent nothing twice
    for name, event in theirs.items():
        assert event["run"]["facets"]["debug"]["config"]["openLineageConfig"] == {"application.name": "shop"}
        for part in (lambda e: e["job"], lambda e: e["outputs"][0]):
            assert [part(event)[key] for key in ("namespace", "name")] == [
                part(ours[name])[key] for key in ("namespace", "name")
            ]
        for part in (lambda e: e["job"], lambda e: e["outputs"][0], lambda e: e["run"]):
            assert set(part(event)["facets"]) - {"tags"} <= set(part(ours[name])["facets"])


def test_close_says_whether_all_was_delivered(site):
    release = threading.Event()
    site.catalog.script = lambda *_: release.wait() and None
    client = OpenLineageClient(config={"transport": own_transport(site) | {"timeout": 600}})
    client.emit(run_event(RunState.START))
    assert client.close(0) is True
    client.emit(run_event(RunState.COMPLETE))
    assert client.close(0.1) is False
    release.set()
    client.emit(run_event(RunState.COMPLETE))
    assert client.close() is True
    assert [event["eventType"] for event in site.received] == ["COMPLETE"]


def test_a_bad_setting_does_not_stop_the_producer(site, caplog):
    client = OpenLineageClient(config={"transport": own_transport(site) | {"catalogId": "oops"}})
    client.emit(run_event(RunState.COMPLETE))
    assert "catalogId in the OpenLineage transport must be the catalog's OCID" in caplog.text


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_producer_that_forks_and_never_closes(site):
    only_openlineage_yml(site, own_transport(site))
    assert site.run("-c", FORKS, program=sys.executable).code == 0
    assert sorted(event["job"]["name"] for event in site.received) == ["after", "before", "child"]


@pytest.mark.slow
def test_other_transports_get_every_event_in_order(site):
    got = []
    with serving(lambda request: got.append(json.loads(request.body)) or {}) as url:
        both = {"oci": own_transport(site), "marquez": {"type": "http", "url": url}}
        only_openlineage_yml(site, {"type": "composite", "transports": both})
        run = site.run("run")
    assert [(e["job"]["name"], e["eventType"]) for e in got] == [(e["job"]["name"], e["eventType"]) for e in run.events]
    assert writers(got)["top"]["outputs"][0]["facets"] == writers(run.events)["top"]["outputs"][0]["facets"]
    assert_valid(got)
    assert len(run.received) == 3
    assert "Sent 6 events to OpenLineage's composite transport" in run.stderr


@pytest.mark.xdist_group("example")
def test_a_transport_that_hangs_does_not_hold_up_the_catalog(built):
    release = threading.Event()
    with serving(lambda _: release.wait() and {}) as url:
        run = built.call("send-events", "--oci-timeout=3", env={"OPENLINEAGE_URL": url})
        release.set()
    assert run.code == 3
    assert len(run.received) == 15
    assert "Sent 0 events to OpenLineage's http transport, and could not send 30" in run.stderr


TRANSFORM = {
    "type": "transform",
    "transformer_class": "openlineage.client.transport.transform.JobNamespaceReplaceTransformer",
    "transformer_properties": {"new_job_namespace": "moved", "include_parent_facet": "true"},
}
KAFKA = {"topic": "lineage", "config": {}}


def stand_in_libraries(monkeypatch, got):
    """Put modules that open no socket in place of the clients of Kafka, AWS and Google Cloud."""

    def sent(event, **reply):
        got.append(event if isinstance(event, dict) else json.loads(event))
        return reply

    kafka, aws, google = (mock.MagicMock() for _ in range(3))
    kafka.Producer().produce = lambda value, **_: sent(value)
    kafka.Producer().flush.return_value = 0
    aws.client().post_lineage_event = lambda event, **_: sent(event, id="", domainId="")
    google.LineageClient().process_open_lineage_run_event = lambda open_lineage, **_: sent(open_lineage)
    google.LineageAsyncClient.return_value = mock.AsyncMock()
    google.LineageAsyncClient().process_open_lineage_run_event.side_effect = lambda open_lineage, **_: sent(
        open_lineage
    )
    modules = {
        "confluent_kafka": kafka,
        "boto3": aws,
        "google.cloud.datacatalog_lineage_v1": google,
        "google.oauth2": google,
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)


@pytest.mark.xdist_group("example")
@pytest.mark.parametrize(
    "kind",
    [
        "http",
        "async_http",
        "datadog",
        "file",
        "console",
        "kafka",
        "msk-iam",
        "amazon_datazone_api",
        "gcplineage",
        "transform",
    ],
)
def test_each_transport_gets_the_stored_events(built, monkeypatch, caplog, kind):
    got, file = [], built.root / "sent.jsonl"
    stand_in_libraries(monkeypatch, got)
    caplog.set_level("INFO", "openlineage.client.transport.console")
    with serving(lambda request: got.append(json.loads(_unzipped(request))) or {}) as url:
        config = {
            "http": {"url": url},
            "async_http": {"url": url},
            "datadog": {"site": url, "apiKey": "key"},
            "file": {"log_file_path": str(file), "append": True},
            "kafka": KAFKA,
            "msk-iam": KAFKA | {"region": "nowhere"},
            "amazon_datazone_api": {"domainId": "one"},
            "gcplineage": {"project_id": "one"},
            "transform": TRANSFORM | {"transport": {"type": "http", "url": url}},
        }.get(kind, {})
        run = built.call("send-events", env={"OPENLINEAGE__TRANSPORT": json.dumps({"type": kind} | config)})
    got += map(json.loads, file.read_text().splitlines() if file.exists() else ())
    got += (
        json.loads(record.message)
        for record in caplog.records
        if record.name.endswith("console") and record.levelname == "INFO"
    )
    assert f"Sent {len(run.events)} events to OpenLineage's {kind} transport." in run.stderr

    def parts(event):
        datasets = [{key: part for key, part in each.items() if part} for each in event["inputs"] + event["outputs"]]
        return event["run"]["runId"], event["eventType"], datasets, event["job"]["facets"]

    assert sorted(map(parts, got), key=lambda each: each[:2]) == sorted(
        map(parts, run.events), key=lambda each: each[:2]
    )
    if kind == "transform":
        assert {e["run"]["facets"].get("parent", e)["job"]["namespace"] for e in got} == {"moved"}


def _unzipped(request):
    return gzip.decompress(request.body) if request.headers.get("content-encoding") == "gzip" else request.body
