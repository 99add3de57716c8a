"""Over every route out, every age of event and any omitted facets: nothing private leaves, and no answer changes."""

import contextlib
import json
import random
import re
import sqlite3
import zlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
from support.catalog import Answer
from support.events import assert_valid, content, writers
from support.nodes import node, result
from support.runs import run
from support.servers import serving
from support.site import Site

from dbt_oci_lineage.catalog.oci.sandbox import SandboxHarvest
from dbt_oci_lineage.dbt.model import DocumentedColumn, Outcome
from dbt_oci_lineage.events.secrets.known import remember_environment

KEY, PASSWORD = "k3y-9f8e7d6c", "Tr0ub4dor"
FACETS = [
    *("sql", "errorMessage", "dbt_model", "dbt_node", "dbt_run", "dbt_oci", "jobType", "tags", "parent", "test"),
    *("schema", "columnLineage", "documentation", "dataQualityAssertions", "debug", "dbt_oci_project", "datasetType"),
]
PATTERNS = ["tag:private", "tag:private+", "main.write_*"]
COLUMNS = {"write_offs": ["id"], "losses": ["id", "token"], "log": ["id"]}


def nodes(tags=("private",)):
    private = node("write_offs", tags=tags, code="select 1 as id")
    losses = node(
        "losses",
        private,
        code="select id, id as token from db.main.write_offs",
        columns=(DocumentedColumn("id", description="As in write_offs."),),
    )
    keyed = node(
        "keyed",
        code=f"select sha256('{KEY}') || login(password => '{PASSWORD}') as id",
        description="Every bike but the write offs.",
    )
    log = node("log", keyed, code="select id from db.main.keyed", config={"materialized": "incremental"})
    test = node("relationships_log_id__ref_write_offs_", private, log, kind="test", tested_node=log.unique_id)
    return [private, losses, keyed, log, test, node("public", code="select 1 as id")]


def by_a_run(site):
    run(site, nodes(), [result(nodes()[-1])], COLUMNS)


def by_a_run_that_cannot_parse(site):
    run(site, [])


def by_another_project(site):
    run(site, [node("theirs")], settings=site.settings(exclude="", omit_facets=""), project_name="other")


def by_another_target(site):
    run(site, [node("theirs")], settings=site.dbt_project().under("ci").settings, target="ci")


def by_flush(site):
    site.call("outbox", "flush")


def by_publish(site):
    site.call("publish", "-", stdin=json.dumps(content("spark")).encode())


def by_the_transport(site):
    own = {name: value for name, value in site.env.items() if name.startswith("DBT_OCI_")}
    client = OpenLineageClient(config={"transport": {"type": "dbt_oci_lineage.OciTransport"} | own})
    given = content("airflow")
    parts = {"eventTime": given["eventTime"], "run": Run(**given["run"]), "job": Job(**given["job"])}
    client.emit(RunEvent(eventType=RunState.COMPLETE, **parts))
    client.close()


def by_dbt_cloud_with_no_new_run(site):
    with serving(lambda _: {"data": []}) as url:
        cloud = {"DBT_CLOUD_HOST": url, "DBT_CLOUD_ACCOUNT_ID": "9", "DBT_CLOUD_API_TOKEN": "cloudtoken"}
        site.call("send-events", "--cloud-job", "3", env=cloud)


JUDGES = [by_a_run, by_flush, by_publish, by_dbt_cloud_with_no_new_run]
OTHERS = [by_a_run_that_cannot_parse, by_another_project, by_the_transport]


def some_facets(dice):
    return ",".join(dice.sample(FACETS, dice.choice([0, 2, 8, len(FACETS)])))


def as_release_0_1_stored_them(site):
    """With no facts, and with the password that it did not know to mask."""
    with contextlib.closing(sqlite3.connect(site.root / "state/outbox.sqlite")) as db, db:
        for id, packed in db.execute("select id, zlib_json from bodies").fetchall():
            body = zlib.decompress(packed).replace(b"=> '*****'", f"=> '{PASSWORD}'".encode())
            db.execute("update bodies set zlib_json = ?, job_facts = null where id = ?", [zlib.compress(body), id])


def assert_nothing_private(site, sent):
    text = json.dumps(sent)
    assert not re.search(rf"(?i)write.offs|{KEY}|{PASSWORD}|dbt_oci_project", text)
    assert [name for name in site.env["DBT_OCI_OMIT_FACETS"].split(",") if f'"{name}": {{' in text] == []


@pytest.mark.parametrize("age", ["stored", "stored by 0.1", "shared"])
@pytest.mark.parametrize("route", [*JUDGES, *OTHERS])
def test_an_event_that_waited(site, route, age):
    dice = random.Random(f"{route.__name__} {age}")
    site.add_project({})
    site.env |= {"DBT_OCI_EVENT_TYPES": "START,COMPLETE,FAIL", "DBT_OCI_OMIT_FACETS": some_facets(dice)}
    if age == "shared":
        site.env["DBT_OCI_SHARED_STATE"] = str(site.root / "shared")
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    run(site, nodes(tags=()), columns=COLUMNS)
    run(site, nodes(), [result(nodes()[-1])], COLUMNS)  # the table is tagged while its event waits
    if age == "stored by 0.1":
        as_release_0_1_stored_them(site)

    site.catalog.script = lambda *_: None
    site.env |= {"DBT_OCI_EXCLUDE": dice.choice(PATTERNS), "DBT_OCI_OMIT_FACETS": some_facets(dice)}
    remember_environment({"PII_SECRET_KEY": KEY})
    route(site)
    if route in OTHERS:
        by_a_run(site)
    ours = [event for event in site.received if event["job"]["name"].startswith("db.main.shop.")]
    ours = [event for event in ours if "theirs" not in event["job"]["name"]]
    assert {"keyed", "log", "public"} <= set(writers(ours))
    assert_nothing_private(site, ours)
    assert "write_offs" not in json.dumps(site.received)
    assert_valid(ours)
    assert {entry["state"] for entry in site.outbox()} == {"rejected"}


@pytest.mark.parametrize("seed", range(4))
def test_a_new_event_to_the_catalog_to_another_transport_and_through_annotate(site, seed, monkeypatch):
    dice, forwarded = random.Random(seed), []
    site.add_project({})
    site.env |= {"DBT_OCI_EXCLUDE": PATTERNS[seed % 3], "DBT_OCI_OMIT_FACETS": some_facets(dice)}
    site.catalog.harvest = harvest = SandboxHarvest({("MAIN", name): ["ID"] for name in ("KEYED", "LOSSES", "LOG")})
    remember_environment({"PII_SECRET_KEY": KEY})
    with serving(lambda request: forwarded.append(json.loads(request.body)) or {}) as url:
        monkeypatch.setenv("OPENLINEAGE__TRANSPORT", json.dumps({"type": "http", "url": url}))
        run(site, nodes(), columns=COLUMNS)
    assert site.call("annotate").code == 0
    assert "keyed" in writers(site.received).keys() & writers(forwarded).keys()
    assert "healthy" in json.dumps(harvest.items)
    assert_nothing_private(site, [site.received, harvest.items])
    assert not re.search(rf"(?i)write.offs|{KEY}|{PASSWORD}", json.dumps(forwarded))
    assert_valid(site.received)


def test_annotate_knows_the_tag_of_a_table_that_has_never_been_built(site):
    site.add_project({})
    site.env |= {"DBT_OCI_EXCLUDE": "tag:private", "DBT_OCI_OMIT_FACETS": ""}
    site.catalog.harvest = harvest = SandboxHarvest({("MAIN", "KEYED"): ["ID"]})
    run(site, nodes(), [result(nodes()[2])])
    assert "Left out 1 text naming an excluded table" in site.call("annotate").stdout
    assert_nothing_private(site, harvest.items)


@pytest.mark.parametrize(
    ("route", "why"),
    [
        (by_a_run_that_cannot_parse, "`exclude` needs the project's tags"),
        (by_another_project, "of project shop, because only that project knows what it excludes"),
        (by_another_target, "`dbt-oci outbox flush --target dev` sends them"),
    ],
)
def test_what_cannot_be_judged_waits_and_the_reason_is_given(site, route, why):
    site.add_project({"dbt_oci.yml": "targets: {dev: {exclude: ['tag:private']}}"})
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    run(site, nodes(tags=())[:1])
    site.catalog.script = lambda *_: None
    if route is by_a_run_that_cannot_parse:
        site.env["DBT_OCI_EXCLUDE"] = "tag:private"
    route(site)
    assert "write_offs" not in json.dumps(site.received)
    (entry,) = [entry for entry in site.outbox() if entry["job_name"].endswith("write_offs")]
    assert entry["state"] == "waiting"
    assert why in entry["reason"]


def test_flush_with_no_target_uses_the_settings_of_the_one_that_publishes(site):
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    run(site, nodes(), columns=COLUMNS, target="ci")
    site.catalog.script = lambda *_: None
    ids = {key: site.env.pop(f"DBT_OCI_{key.upper()}") for key in ("catalog_id", "data_asset_key")}
    site.add_project({"dbt_oci.yml": json.dumps({"targets": {"ci": ids | {"exclude": ["tag:private"]}}})})
    assert "losses" in writers(site.call("outbox", "flush").received)
    assert "write_offs" not in json.dumps(site.received)


def test_flush_masks_the_projects_secrets_in_events_that_were_stored_with_them(site):
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    run(site, [node("hashed", code="select md5('k3J9xQ2mZp71' || 'Zq81mmPw02xA') as id")])
    site.catalog.script = lambda *_: None
    project = "name: shop\nprofile: shop\nvars: {hmac_key: Zq81mmPw02xA}"
    site.add_project({"dbt_project.yml": project, "models/hashed.sql": "{{ var('pii_salt', 'k3J9xQ2mZp71') }}"})
    sent = writers(site.call("outbox", "flush").received)["hashed"]
    assert sent["job"]["facets"]["sql"]["query"] == "select md5('*****' || '*****') as id"


def answers(folder, omitted):
    """After a change that breaks an incremental model, then a failed model, then a project that cannot be parsed."""
    with Site(folder) as site:
        site.add_project({})
        site.env |= {"DBT_OCI_OMIT_FACETS": ",".join(omitted), "DBT_OCI_DRY_RUN": "true"}
        run(site, project := nodes(), columns=COLUMNS | {"log": ["id", "day"]})
        baseline = site.events_file.rename(site.root / "baseline.jsonl")
        gate = ("impact", "--baseline", baseline, "--fail-on-breaking", "--format=json")
        run(site, project, columns=COLUMNS)
        said = [site.call(*gate), site.call("impact", "write_offs.id"), site.call("graph", "--format=csv", "-o", "-")]
        run(site, project, [replace(result(project[0], "error", Outcome.FAIL), message="No such bike")])
        said.append(site.call("health"))
        site.events_file.unlink()
        run(site, [], error="It depends on a node named 'nowhere'")
        said.append(site.call(*gate))
        return [(each.code, re.sub(r"\d", "", each.stdout)) for each in said]


@pytest.fixture(scope="module")
def with_every_facet(tmp_path_factory):
    return answers(tmp_path_factory.mktemp("whole"), [])


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(omitted=st.sets(st.sampled_from(FACETS)).map(lambda kept: sorted(set(FACETS) - kept)))
def test_no_answer_depends_on_an_omitted_facet(with_every_facet, tmp_path_factory, omitted):
    assert [code for code, _ in with_every_facet] == [1, 0, 0, 1, 2]
    assert answers(tmp_path_factory.mktemp("omitting"), omitted) == with_every_facet
