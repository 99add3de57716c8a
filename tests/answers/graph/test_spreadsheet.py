"""`graph --format csv`."""

import csv
import io
import json
import os

import pytest
from support.builds import graph
from support.events import content, event

from dbt_oci_lineage.answers.graph.spreadsheet import spreadsheet


def rows(text):
    assert text.startswith("\ufeff")  # Excel needs it
    reader = csv.DictReader(io.StringIO(text[1:], newline=""))
    return {(row["table"].rpartition(".")[2], row["column"]): row for row in reader}


@pytest.mark.xdist_group("example")
def test_each_column_has_its_owners_origins_and_uses(example):
    by_column = rows(example.call("graph", "--format", "csv").stdout)
    assert len(by_column) == sum(map(len, example.columns().values()))
    fare = by_column["fct_trips", "fare_cents"]
    assert fare["owners"] == "analytics"
    assert fare["tags"] == "finance"
    assert "stg_trips.minutes" in fare["origins"]
    assert "station_revenue.revenue" in fare["used_by"]
    assert by_column["station_revenue", "revenue"]["inherited_tags"] == "finance"
    assert "revenue_board (dashboard)" in by_column["station_revenue", "revenue"]["used_by"]


@pytest.mark.xdist_group("example")
def test_around_takes_an_exposure(example):
    by_column = rows(example.call("graph", "--format", "csv", "--around", "revenue_board").stdout)
    assert {"station_revenue", "dim_riders", "trip_log"} < {table for table, _ in by_column}


@pytest.mark.parametrize(
    ("description", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2", "'-2"),
        ('Größe, in "\u7c73"\nor feet', 'Größe, in "\u7c73"\nor feet'),
        ("a" * 40_000, "a" * 32_000 + " [cut]"),
    ],
    ids=["formula", "function", "sign", "prose", "long"],
)
def test_a_description_stays_text(description, cell):
    facets = {"schema": {"fields": [{"name": "size", "description": description}]}}
    lineage = graph([event(outputs=[{"namespace": "db", "name": "bikes", "facets": facets}])])
    assert rows(spreadsheet(lineage, lineage.tables))["bikes", "size"]["description"] == cell


def test_output_to_a_link_or_a_pipe_does_not_replace_it(site):
    site.write({"events.json": json.dumps(content(outputs=[{"namespace": "db", "name": "bikes"}])), "real.csv": ""})
    (site.project / "link.csv").symlink_to("real.csv")
    assert site.call("graph", "events.json", "--format", "csv", "-o", "link.csv").code == 0
    assert "bikes" in (site.project / "real.csv").read_text()

    os.mkfifo(pipe := site.project / "pipe")
    process = site.start("graph", "events.json", "--format", "csv", "-o", "pipe")
    assert "bikes" in pipe.read_text()
    assert site.finish(process).code == 0
    assert pipe.is_fifo()
