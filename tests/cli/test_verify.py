import json
from typing import NamedTuple

import pytest
import yaml
from support.catalog import Answer, paged
from support.nodes import node
from support.runs import run

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.resources import Resources
from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_PATH
from dbt_oci_lineage.cli.verify import suggestions, verify
from dbt_oci_lineage.events.ids import DatasetId

NAMESPACE = "oracle://db:1521"


def harvest(site, assets, properties=None):
    """Each asset's tables, with the parents that the catalog shows for each, or else its whole reply."""
    readable = site.catalog.readable
    readable[f"{CATALOG_PATH}/dataAssets"] = lambda query, _: paged(
        [{"key": a, "displayName": a} for a in assets], query
    )
    for asset, tables in assets.items():
        path = f"{CATALOG_PATH}/dataAssets/{asset}"

        def entities(query, _, tables=tables):
            names = (name.split(".") for name in tables)
            return paged([{"key": f"{s}-{t}", "displayName": t} for s, t in names if s == query["folderKey"]], query)

        readable[path] = {"key": asset, "displayName": asset, "properties": {"default": properties or {}}}
        readable[f"{path}/folders"] = {
            "items": [{"key": s, "displayName": s} for s in {t.split(".")[0] for t in tables}]
        }
        readable[f"{path}/entities"] = entities
        for name, parents in tables.items():
            reply = lineage(name, parents) if isinstance(parents, list) else parents
            readable[f"{path}/entities/{name.replace('.', '-')}/actions/fetchLineage"] = reply


def lineage(name, parents):
    objects = [{"objectKey": "job", "displayName": "A job"}]
    for schema, table in (each.split(".") for each in (name, *parents)):
        objects.append({"objectKey": f"{schema}-{table}", "displayName": table, "parentPath": f"asset/{schema}"})
    edges = [("job", objects[1]["objectKey"]), *((each["objectKey"], "job") for each in objects[2:])]
    edges = [{"fromObjectKey": start, "toObjectKey": end} for start, end in edges]
    pages = [{"objects": objects}, {"objects": [], "relationships": edges}]
    return lambda query, _: paged(pages, query, lambda page: page[0])


def table(name):
    return DatasetId(NAMESPACE, f"svc_high.{name}")


class Verified(NamedTuple):
    resources: Resources
    tables: list


def verified(site, inputs=("RAW.A",)):
    resources = Resources.open(Destination.of(site.settings()), site.settings())
    return Verified(resources, verify(resources, {table("DW.T"): list(map(table, inputs))}, 2))


@pytest.mark.parametrize(
    ("assets", "inputs", "verdict"),
    [
        ({"w": {"DW.FIRST": [], "DW.T": ["RAW.A"]}}, ["RAW.A"], "linked"),
        ({"w": {"dw.t": ["raw.a"]}}, ["RAW.A"], "linked"),
        ({"w": {"DW.t": [], "DW.T": ["RAW.A"]}}, ["RAW.A"], "linked"),
        ({"w": {"DW.T": ["RAW.A"]}}, ["RAW.A", "RAW.NOT_HARVESTED"], "linked"),
        ({"w": {"DW.T": ["RAW.A"], "RAW.B": []}}, ["RAW.A", "RAW.B"], "not linked"),
        ({"w": {"DW.T": ["OTHER.A"]}}, ["RAW.A"], "not linked"),
        ({"w": {"DW.T": {"objects": [], "relationships": []}}}, ["RAW.A"], "not linked"),
        ({"w": {"OTHER.T": ["RAW.A"]}}, ["RAW.A"], "not harvested"),
        ({"w": {"DW.T": []}}, [], "unknown"),
        ({"w": {"DW.T": ["RAW.A"]}, "copy": {"DW.T": []}}, ["RAW.A"], "unknown"),
        ({"w": {"DW.T": {"level": 1, "direction": "UPSTREAM"}}}, ["RAW.A"], "not linked"),
        ({"w": {"DW.T": {"objects": "none"}}}, ["RAW.A"], "unknown"),
        ({"w": {"DW.T": {"objects": [{"objectKey": "another"}]}}}, ["RAW.A"], "unknown"),
        ({"w": {"DW.T": Answer(200, "<html>")}}, ["RAW.A"], "unknown"),
        ({"w": {"DW.T": Answer.error(404, "NotAuthorizedOrNotFound")}}, ["RAW.A"], "unknown"),
    ],
)
def test_verdicts(site, assets, inputs, verdict):
    harvest(site, assets)
    assert [each.verdict for each in verified(site, inputs).tables] == [verdict]


def test_without_rights_nothing_is_called_not_harvested(site):
    (table,) = verified(site).tables
    assert table.verdict == "unknown"
    assert "to read data-catalog-data-assets in tenancy" in table.reason


def test_an_autonomous_database_has_only_a_name_to_suggest(site):
    harvest(site, {"w": {"DW.T": []}}, {"database": "svc", "password": "hidden"})
    (suggestion,) = suggestions(*verified(site), site.settings())
    assert suggestion.properties == {"database": "svc"}
    assert suggestion.settings == {"rename": [{"from": r"^svc_high\.", "to": "svc."}]}


def test_the_command_lists_each_schema_once_and_suggests_lines_that_can_be_pasted(site):
    site.add_project({"dbt_oci.yml": "exclude: hidden"})
    feed = node("feed", kind="source")
    models = [node(name, feed) for name in ("good", "bad", "new", "hidden")]
    run(site, [feed, *models])
    harvest(
        site,
        {"w": {"MAIN.GOOD": ["MAIN.FEED"], "MAIN.BAD": [], "ELSE.X": []}},
        {"host": "h", "port": 1, "database": "d"},
    )
    shown = site.call("status", "--verify", "--json")
    verdicts = {each["name"]: each["verdict"] for each in json.loads(shown.stdout)["tables"]}
    assert verdicts == {"db.main.good": "linked", "db.main.bad": "not linked", "db.main.new": "not harvested"}
    lists = [
        query["folderKey"] for _, path, query in site.catalog.calls if path.endswith("entities") and "page" not in query
    ]
    assert shown.code == 1
    assert shown.received == []
    assert lists == ["MAIN"]
    lines = site.call("status", "--verify").stdout.partition("`dbt-oci sync`.")[2]
    assert yaml.safe_load(lines) == {"namespace": "duckdb://h:1", "rename": [{"from": r"^db\.", "to": "d."}]}
