"""No string of an event that leaves names an excluded table, whichever field it is in."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.events import content, inputs, origins, schema

from dbt_oci_lineage.events.event import encode_event, parse_event
from dbt_oci_lineage.events.privacy.filter import Filter
from dbt_oci_lineage.settings.layers import resolve

SALARIES = {"namespace": "db", "name": "prod.hr.salaries"}
SPELLINGS = [
    *("hr.salaries", '"HR"."SALARIES"', "[hr].[salaries]", "`prod.hr.salaries`", "-- see Salaries.", "from\\nsalaries"),
    *(
        "ref_salaries_ 1",
        "o$pt_salaries0412 ",
        "__dbt__cte__salaries ",
        "LoadSalaries now",
        "hr.sick_days",
        "'HR.Sick_Days'",
    ),
]


def of_a_model(read="prod.main.riders", column="id"):
    origin = {"namespace": "db", "name": read, "field": column, "transformations": [{"type": "DIRECT"}]}
    facets = {
        "schema": {"fields": [{"name": column, "type": "INT", "description": "A key"}]},
        "columnLineage": {"fields": {column: {"inputFields": [origin]}}, "dataset": [dict(origin)]},
        "future": {"_producer": "urn:other", "notes": [["one"], {"deep": {"text": "two"}}]},
    }
    return content(
        run={"runId": "one", "facets": {"parent": {"job": {"namespace": "n", "name": "nightly"}}}, "extra": "x"},
        job={"namespace": "dbt", "name": "load", "facets": {"sql": {"query": "select 1"}}},
        inputs=[{"namespace": "db", "name": read, "inputFacets": {"checks": {"names": ["a"]}}, "extra": "x"}],
        outputs=[{"namespace": "db", "name": "prod.main.trips", "facets": facets}],
        extra={"note": "x"},
    )


def leaving(event, patterns="hr.*"):
    privacy = Filter(resolve({"--oci-exclude": patterns}))
    privacy.learn_events([parse_event(content(inputs=[SALARIES]))])
    return [json.loads(encode_event(each)) for each in privacy.new([parse_event(event)])]


def places(value, path=()):
    """Of every string, and of every object, to which a key can be added."""
    if isinstance(value, str) and path not in (("eventType",), ("eventTime",)):
        yield path
    elif isinstance(value, dict | list):
        yield from [path] if isinstance(value, dict) else []
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*path, key))


def planted(value, path, text):
    if not path:
        return value | {text: "x"} if isinstance(value, dict) else f"{value} {text}"
    value = value.copy()
    value[path[0]] = planted(value[path[0]], path[1:], text)
    return value


PLACES = list(places(of_a_model()))


def assert_not_named(events):
    text = json.dumps(events).lower()
    assert "salaries" not in text
    assert "sick_days" not in text


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_name_in_any_one_place_does_not_leave_and_the_tables_do(spelling):
    for path in PLACES:
        events = leaving(planted(of_a_model(), path, spelling))
        assert_not_named(events)
        if path[0::2] not in itertools.product(("inputs", "outputs"), ("name", "namespace")):
            (event,) = events
            assert inputs(event) == ["prod.main.riders"], path
            assert event["outputs"][0]["name"] == "prod.main.trips", path


@given(st.dictionaries(st.sampled_from(PLACES), st.sampled_from(SPELLINGS), min_size=1))
def test_names_in_many_places_do_not_leave(plants):
    event = of_a_model()
    for path, spelling in plants.items():
        event = planted(event, path, spelling)
    assert_not_named(leaving(event))


def test_a_description_goes_without_its_column():
    (event,) = leaving(
        planted(of_a_model(), ("outputs", 0, "facets", "schema", "fields", 0, "description"), "salaries")
    )
    assert event["outputs"][0]["facets"]["schema"]["fields"] == [{"name": "id", "type": "INT"}]


@pytest.mark.parametrize(
    ("table", "column"), [("prod.main.salaries", "salaries"), ("prod.main.salaries_2", "all_salaries")]
)
def test_another_table_or_a_column_may_share_the_name(table, column):
    (event,) = leaving(of_a_model(table, column))
    assert schema(event["outputs"][0]) == [(column, "INT")]
    assert origins(event) == {column: [f"{table.rpartition('.')[2]}.{column}"]}


def test_a_table_that_is_named_as_a_part_of_an_event_costs_no_lineage():
    (event,) = leaving(of_a_model(), "hr.fields,hr.name,hr.event,hr.job,hr.input,hr.complete")
    assert origins(event) == {"id": ["riders.id"]}
    assert event["eventType"] == "COMPLETE"


@pytest.mark.parametrize(
    "facet",
    [
        {"description": "Not the salaries."},
        {"type": "git", "url": "https://example.com/salaries.sql"},
    ],
)
def test_a_facet_goes_whole_with_a_field_that_it_needs(facet):
    (event,) = leaving(content(job={"namespace": "dbt", "name": "load", "facets": {"it": facet, "other": {"a": 1}}}))
    assert event["job"]["facets"] == {"other": {"a": 1}}
