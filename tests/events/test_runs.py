"""A producer may spread a run's datasets and facets over its events."""

import json

from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, Run, RunEvent, RunState
from support.events import content, inputs

from dbt_oci_lineage.events.event import merge_run, parse_event

RUN = content()["run"]
TABLE = {"namespace": "db", "name": "b"}
START = content(second=1, kind="START", run=RUN, inputs=[{"namespace": "db", "name": "a"}])
START["outputs"] = [TABLE | {"facets": {"schema": {"fields": []}, "version": {"n": 1}}}]
END = content(second=2, run=RUN, outputs=[TABLE | {"facets": {"version": {"n": 2}}}])


def test_publish_merges_a_run_whatever_the_order_and_counts_the_events_of_no_run(site):
    of_job = {name: value for name, value in END.items() if name not in ("run", "eventType")}
    of_dataset = {name: END[name] for name in ("eventTime", "producer")} | {"dataset": TABLE}
    done = site.call("publish", "-", stdin=json.dumps([END, of_job, of_dataset, of_job, START]).encode())
    (event,) = done.received
    assert event == END | {
        "inputs": START["inputs"],
        "outputs": [TABLE | {"facets": {"schema": {"fields": []}, "version": {"n": 2}}}],
    }
    assert "Skipped 2 JobEvents and 1 DatasetEvent" in done.stderr


def test_events_that_are_all_wanted_stay_as_they_are():
    merged = merge_run([parse_event(END), parse_event(START)], ["START", "COMPLETE"])
    assert [event.original for event in merged] == [START, END]


def test_the_transport_merges_too(site):
    settings = {name: value for name, value in site.env.items() if name != "HOME"}
    client = OpenLineageClient(config={"transport": {"type": "dbt_oci_lineage.OciTransport"} | settings})
    for state, read in ((RunState.START, [InputDataset("db", "a")]), (RunState.COMPLETE, [])):
        client.emit(
            RunEvent(eventType=state, eventTime=END["eventTime"], run=Run(**RUN), job=Job("a", "b"), inputs=read)
        )
    assert client.close()
    assert list(map(inputs, site.received)) == [["a"]]
