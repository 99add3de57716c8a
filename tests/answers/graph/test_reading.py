"""The graph of events from several producers, and after a failure."""

import pytest
from support.builds import Warehouse, graph
from support.events import event

from dbt_oci_lineage.answers.graph.mermaid import mermaid, mermaid_warning
from dbt_oci_lineage.events.facets import PRODUCER
from dbt_oci_lineage.util.errors import UserError


def table(name, *columns, namespace="db", **facets):
    schema = {"schema": {"fields": [{"name": column} for column in columns]}} if columns else {}
    return {"namespace": namespace, "name": name, "facets": schema | facets}


def by_label(lineage):
    return {each.label: each for each in lineage.tables.values()}


def edges(lineage):
    return {(lineage.tables[parent].label, each.label) for each in lineage.tables.values() for parent in each.parents}


def test_a_job_that_reads_one_column_does_not_replace_the_others():
    fields = [{"name": "id"}, {"name": "price", "description": "Net"}]
    whole = table("a.bikes", schema={"fields": fields}, documentation={"description": "All bikes"})
    lineage = {"fields": {"total": {"inputFields": [{"namespace": "db", "name": "a.bikes", "field": "PRICE"}]}}}
    part = table("a.bikes", "PRICE", documentation={"description": "Spark's view"})
    spark = event("spark", 2, inputs=[part], outputs=[table("a.sums", columnLineage=lineage)])
    tables = by_label(graph([event("dbt", 1, outputs=[whole], producer="urn:dbt-oci:0.1.0"), spark]))
    assert [(column.name, column.description) for column in tables["bikes"].columns] == [("id", None), ("price", "Net")]
    assert tables["bikes"].description == "All bikes"
    assert tables["sums"].origins(tables["sums"].columns[0].name)[0].column == "price"


def test_two_writers_and_a_stream_keep_their_edges():
    topic = table("app.riders.v1", namespace="kafka://broker")
    run = {"runId": "stream"}
    lineage = graph(
        [
            event("one", 1, inputs=[table("eu.sales")], outputs=[table("all.totals")]),
            event("two", 2, inputs=[table("us.sales")], outputs=[table("all.totals")]),
            event("flink", 3, "START", run=run, inputs=[topic], outputs=[table("us.sales")]),
            event("flink", 4, "RUNNING", run=run),
        ]
    )
    assert edges(lineage) == {("eu.sales", "totals"), ("us.sales", "totals"), ("app.riders.v1", "us.sales")}
    assert by_label(lineage)["us.sales"].status == "running"


def test_symlinks_join_a_path_to_its_table():
    link = {"identifiers": [{"namespace": "hive", "name": "raw.orders", "type": "TABLE"}]}
    path = table("/lake/orders", namespace="file", symlinks=link)
    reader = event("sql", 2, inputs=[table("raw.orders", namespace="hive")], outputs=[table("a.report")])
    lineage = graph([event("spark", 1, inputs=[table("a.feed")], outputs=[path]), reader])
    assert edges(lineage) == {("feed", "orders"), ("orders", "report")}


def test_one_name_in_two_namespaces_has_two_labels():
    lineage = graph([event(inputs=[table("a.t", namespace="old")], outputs=[table("a.t", namespace="new")])])
    assert edges(lineage) == {("a.t (old)", "a.t (new)")}


def test_a_failed_model_shows_the_code_that_failed_and_its_readers_are_stale(tmp_path):
    warehouse, models = Warehouse(tmp_path), {"base": "select 1 as id", "top": "select id from {base}"}
    good = warehouse.build(models)
    tables = by_label(graph(good, warehouse.build(models | {"base": "select nonsense"}, only=["base"])))
    assert tables["base"].sql == "select nonsense"
    assert tables["base"].definition.sql == "select 1 as id"
    assert tables["top"].status == "built"


def test_a_number_may_be_written_as_text_or_with_a_point():
    for rows in ("12", 12.0):
        written = table("a.bikes") | {"outputFacets": {"outputStatistics": {"rowCount": rows}}}
        assert by_label(graph([event(outputs=[written])]))["bikes"].rows == 12


def test_a_chart_past_mermaids_limits_gets_a_warning():
    def chart(size):
        return mermaid(graph([event(inputs=[table(f"t{n}") for n in range(size)], outputs=[table("all")])]))

    assert mermaid_warning(chart(500)) is None
    assert "501 edges of 500" in mermaid_warning(chart(501))


def test_damaged_column_lineage_is_an_error_when_it_is_used_and_never_an_empty_answer():
    damaged = table("a.sums", "total", columnLineage={"fields": {"total": {"inputFields": 7}}})
    sums = by_label(graph([event("dbt", 1, outputs=[damaged], producer=PRODUCER)]))["sums"]
    with pytest.raises(UserError, match=r"column lineage of a\.sums is not valid"):
        sums.origins("total")
