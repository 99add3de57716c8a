"""Event files as producers and people write them."""

import io
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.events import content

from dbt_oci_lineage.events import files
from dbt_oci_lineage.events.event import parse_event
from dbt_oci_lineage.events.files import parse_events, read_events

EVENTS = [content("größe", 1), content("b", 2)]
LAYOUTS = {
    "lines": lambda events: "\r\n".join(json.dumps(event, ensure_ascii=False) for event in events),
    "array": json.dumps,
    "pretty array": lambda events: json.dumps(events, indent=2, ensure_ascii=False),
    "pretty, joined": lambda events: "\n".join(json.dumps(event, indent=2) for event in events),
    "no line breaks": lambda events: "".join(map(json.dumps, events)),
}


def whole(text):
    return parse_event(json.loads(text))


def parse(text):
    """Whole, and again through a window that cuts every value."""
    readings = []
    for window in (2**20, 7):
        complaints = []
        with mock.patch.object(files, "_WINDOW_CHARACTERS", window):
            events = list(parse_events(io.StringIO(text), "file", whole, complaints.append))
        readings.append(([event.original for event in events], complaints))
    assert readings[0] == readings[1]
    return readings[0]


@given(st.lists(st.text().map(content), max_size=4), st.sampled_from(list(LAYOUTS)))
def test_every_layout_gives_the_same_events(events, layout):
    assert parse(LAYOUTS[layout](events)) == (events, [])


@given(st.text().filter(lambda text: "\n" not in text) | st.integers(1, 200).map(lambda n: json.dumps(EVENTS[0])[:n]))
def test_a_bad_line_costs_only_itself(line):
    events, complaints = parse(f"{json.dumps(EVENTS[0])}\n{line}\n{json.dumps(EVENTS[1])}\n")
    assert events == EVENTS
    assert len(complaints) <= 1
    assert all(complaint.startswith("file, line 2, ") for complaint in complaints)


def test_a_misspelt_type_is_named_and_not_passed_over():
    _, (complaint,) = parse(json.dumps(content(kind="complete")))
    assert "'complete' - at `$.eventType`" in complaint


def test_a_broken_event_of_many_lines_is_named_once():
    events, complaints = parse(json.dumps(EVENTS, indent=2).replace('"COMPLETE"', "oops", 1))
    assert events == EVENTS[1:]
    assert complaints == ["file, line 2, is not a JSON object."]


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_any_unicode_encoding(tmp_path, codec):
    (tmp_path / "events").write_bytes(LAYOUTS["lines"](EVENTS).encode(codec))
    assert [event.original for event in read_events([tmp_path], pytest.fail)] == EVENTS


def test_publish_sends_a_folder_unchanged_and_names_what_is_bad(site):
    site.write({"spark/events-1.json": json.dumps(EVENTS[0]), "spark/_SUCCESS": "x", "spark/.events-1.json.crc": "x"})
    lines = [json.dumps(content("b", 2, "START")), '{"job": 1}', json.dumps(EVENTS[1])]
    run = site.call("publish", "spark", "-", "missing.json", stdin="\n".join(lines).encode())
    assert run.code == 2
    assert sorted(run.received, key=lambda event: event["eventTime"]) == EVENTS
    assert "standard input, line 2, is not an OpenLineage run event" in run.stderr
    assert "missing.json cannot be read" in run.stderr
    assert "Read 3 events, and skipped 1 because event_types is COMPLETE" in run.stderr


def test_a_file_past_the_limit_is_refused_unread(site):
    with (site.project / "huge.jsonl").open("wb") as file:
        file.truncate(2**31)
    run = site.call("publish", "huge.jsonl")
    assert run.code == 2
    assert run.stderr == "dbt-oci: huge.jsonl is larger than the limit of 1 GiB, so it was not read.\n"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_is_read_only_as_far_as_its_events_are_used(layout):
    file = io.StringIO(LAYOUTS[layout](EVENTS * 10_000))
    assert next(parse_events(file, "file", whole, pytest.fail)).original == EVENTS[0]
    assert file.tell() < len(file.getvalue()) / 4


@pytest.mark.parametrize("filling", ['"' + "x" * 3000 + '"', str([1] * 1000)])
def test_an_event_past_the_limit_is_refused_and_the_rest_are_read(monkeypatch, filling):
    monkeypatch.setattr(files, "MAX_EVENT_CHARACTERS", 1000)
    monkeypatch.setattr(files, "_WINDOW_CHARACTERS", 100)
    complaints = []
    text = io.StringIO(f'{{"huge": {filling}}}\n{json.dumps(EVENTS[1])}')
    assert [event.original for event in parse_events(text, "file", whole, complaints.append)] == EVENTS[1:]
    assert len(complaints) == 1
    assert complaints[0].startswith("file, line 1, is longer than the limit of")
