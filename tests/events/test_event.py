import json

from support.events import content

from dbt_oci_lineage.events.event import encode_event, parse_event, without_facets


def test_another_producers_event_keeps_all_that_we_did_not_change():
    given = content(extra=[1], inputs=None, outputs=[{"namespace": "db", "name": "t", "facets": None, "mine": 2}])
    given["eventTime"] = "2026-01-01T02:00:00.000+02:00"
    given["job"]["facets"] = {"SQL": {"query": "select 1"}, "other": {}}
    event = parse_event(dict(given))
    assert event.event_time.isoformat() == "2026-01-01T00:00:00+00:00"
    assert event.inputs == ()
    assert json.loads(encode_event(event)) == given
    given["job"] = given["job"] | {"facets": {"other": {}}}
    assert json.loads(encode_event(without_facets(event, ["sql"]))) == given
