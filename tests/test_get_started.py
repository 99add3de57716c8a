"""The commands of the first guide, run as they are written, and the questions that a colleague then asks."""

import json
import re
import shutil

import duckdb
import pytest
import yaml
from support.bucket import shared_bucket
from support.site import REPOSITORY, Site

from dbt_oci_lineage.catalog.oci import sandbox

PAGE = (REPOSITORY / "docs/guides/get-started.md").read_text(encoding="utf-8")
SETUP, FIRST_SYNC, NIGHTLY, ELSEWHERE, FIRST_CONTACT = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
(WORKFLOW,) = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.S))
SCHEDULED, GATE = (step["run"] for step in WORKFLOW["jobs"]["dbt"]["steps"] if "if" in step)
BUCKET = re.search(r"oci://\S+", SETUP)[0]

FLEET = "select 1 as id, 'ada@example.com' as email"
FILES = {
    "profiles.yml": """
        shop:
          target: ci
          outputs:
            prod: {type: duckdb, path: shop.duckdb, threads: 1}
            ci: {type: duckdb, path: ci.duckdb, threads: 1}
    """,
    "models/fleet.sql": FLEET,
    "models/riders.sql": "select id, email from {{ ref('fleet') }}",
    "models/fleet.yml": "models: [{name: fleet, columns: [{name: email, tags: [pii], data_tests: [not_null]}]}]",
    "nightly.sh": NIGHTLY,
}

pytestmark = pytest.mark.xdist_group("get started")


def shell(site, script, **env):
    return site.run("-eo", "pipefail", "-c", script, program="bash", env=env)


def written_on(site, table):
    item = next(item for item in site.catalog.harvest.items.values() if item.get("displayName") == table)
    return {member["displayName"]: member["value"] for member in item["customPropertyMembers"]}


@pytest.fixture(scope="module")
def production(tmp_path_factory):
    """A team that has built with plain dbt, after the page's set-up and one night."""
    with Site(tmp_path_factory.mktemp("team")) as site, shared_bucket(site):
        for name in ("CATALOG_ID", "DATA_ASSET_KEY", "SHARED_STATE", "SEND"):
            del site.env[f"DBT_OCI_{name}"]
        site.catalog.other_call = lambda *call: sandbox.Sandbox.other_call(site.catalog, *call)
        site.catalog.harvest = sandbox.SandboxHarvest({("MAIN", name): ["ID", "EMAIL"] for name in ("FLEET", "RIDERS")})
        site.add_project(FILES)
        assert site.run("run", "--target", "prod", program="dbt").code == 0
        for script in (SETUP, FIRST_SYNC, SCHEDULED):
            done = shell(site.forget(), script)
            assert done.code == 0, done.stdout + done.stderr
        yield site


@pytest.fixture
def clone(production):
    production.write(FILES)
    return production.forget()


def test_a_night_publishes_and_annotates(production):
    assert {"shop.main.fleet", "shop.main.riders"} <= {out["name"] for e in production.received for out in e["outputs"]}
    assert written_on(production, "RIDERS")["Health"] == "healthy"
    assert [item.get("name") for item in production.catalog.harvest.items.values()].count("pii") == 2


def test_the_cron_recipe_puts_the_night_under_one_parent_run(clone):
    recipe = re.search(r"```sh\n(.*?)```", (REPOSITORY / "docs/guides/schedulers.md").read_text(), re.S)[1]
    in_this_project = [line for line in recipe.splitlines() if "/srv/" not in line]
    done = shell(clone, "\n".join(in_this_project), DBT_OCI_SEND="all")
    assert done.code == 0, done.stdout + done.stderr
    parents = [event["run"]["facets"]["parent"] for event in done.received if "parent" in event["run"]["facets"]]
    nights = {parent["run"]["runId"] for parent in parents if parent["job"] == {"namespace": "cron", "name": "nightly"}}
    assert len(nights) == 1


def test_the_first_contact(clone):
    done = shell(clone, FIRST_CONTACT)
    assert done.code == 0, done.stdout + done.stderr
    assert "was accepted" in done.stdout
    assert "2 tables published" in done.stdout


def test_the_gate_passes_no_change_and_fails_a_break(clone):
    summary = clone.root / "summary.md"
    assert shell(clone, GATE, GITHUB_STEP_SUMMARY=summary).code == 0
    clone.write({"models/fleet.sql": "select 1 as id"})
    assert shell(clone, GATE, GITHUB_STEP_SUMMARY=summary).code == 1
    assert "fleet.email" in summary.read_text()


@pytest.mark.parametrize("question", ["health", "impact fleet", "graph", "changes --since 1h", "health --as-of 0m"])
@pytest.mark.parametrize("place", ["in a clone", "outside", "outside, with a target"])
def test_a_question_finds_production_and_says_so(clone, tmp_path, question, place):
    options = [] if place == "in a clone" else ["--oci-shared-state", BUCKET]
    options += ["--target", "prod"] if "target" in place else []
    done = clone.call(*question.split(), *options, cwd=None if place == "in a clone" else tmp_path)
    assert done.code == 0, done.stderr
    assert done.stderr.count(f"Read the lineage of target prod from shared state {BUCKET}.") == 1


def test_a_target_that_shared_state_lacks_is_an_error_and_no_empty_answer(clone, tmp_path):
    for question in (["health"], ["changes", "--since", "1h"]):
        done = clone.call(*question, "--oci-shared-state", BUCKET, "--target", "prd", cwd=tmp_path)
        assert (done.code, done.stdout) == (2, "")
        assert "has no lineage of target prd" in done.stderr


@pytest.mark.parametrize("question", ["health", "changes --since 1h"])
def test_settings_for_every_target_still_lead_to_the_one_that_has_run(clone, tmp_path, question):
    shutil.copytree(clone.project, copy := tmp_path / "copy")
    settings = yaml.safe_load((copy / "dbt_oci.yml").read_text())
    (copy / "dbt_oci.yml").write_text(json.dumps(settings["targets"]["prod"]))
    assert "Read the lineage of target prod" in clone.call(*question.split(), cwd=copy).stderr


def test_several_targets_with_shared_state_are_listed(clone, tmp_path):
    shutil.copytree(clone.project, copy := tmp_path / "copy")
    settings = yaml.safe_load((copy / "dbt_oci.yml").read_text())
    settings["targets"]["eu"] = settings["targets"]["prod"]
    (copy / "dbt_oci.yml").write_text(json.dumps(settings))
    done = clone.call("health", cwd=copy)
    assert done.code == 2
    assert "Several targets have shared state: prod, eu." in done.stderr


def test_a_settings_file_that_cannot_be_read_stops_a_question(clone, tmp_path):
    assert clone.run("run").code == 0
    shutil.copytree(clone.project, copy := tmp_path / "copy")
    with (copy / "dbt_oci.yml").open("ab") as file:
        file.write("# café\n".encode("cp1252"))
    done = clone.call("health", cwd=copy)
    assert (done.code, done.stdout) == (2, "")
    assert "Save the file as UTF-8" in done.stderr


def test_a_developers_own_run_is_quiet_and_comes_first(clone):
    clone.write({"profiles.yml": re.sub(r".*prod:.*\n", "", FILES["profiles.yml"])})
    assert len(clone.run("run").stderr.splitlines()) == 2
    assert "of target ci from target/openlineage.jsonl" in clone.call("health").stderr
    assert "of target prod from shared state" in clone.call("health", "--target", "prod").stderr
    assert "of target prod from shared state" in clone.call("changes", "--since", "1h").stderr


def test_doctor_shows_the_names_of_the_target_that_it_was_given(clone):
    assert clone.run("parse", "--target", "ci", program="dbt").code == 0
    shown = re.findall(r"dataset +(\S+)", clone.run("doctor", "--target", "prod").stdout)
    assert sorted(shown) == ["shop.main.fleet", "shop.main.riders"]


@pytest.mark.parametrize("broken", ["fleet", "riders"])
def test_a_failed_night_leaves_the_lineage_and_tags_of_what_the_tables_hold(clone, broken):
    masked = "select id, md5(email) as email from {{ ref('fleet') }}"
    clone.write({"models/riders.sql": masked})
    clone.write({f"models/{broken}.sql": (masked if broken == "riders" else FLEET).replace(" id,", " id, typo,")})
    try:
        done = shell(clone, SCHEDULED)
        assert done.code == 1
        assert "shop.main.riders" not in [output["name"] for event in done.received for output in event["outputs"]]
        with duckdb.connect(clone.project / "shop.duckdb") as warehouse:
            assert warehouse.execute("select email from riders").fetchall() == [("ada@example.com",)]
        assert [item.get("name") for item in clone.catalog.harvest.items.values()].count("pii") == 2
    finally:
        clone.write(FILES)
        assert shell(clone.forget(), SCHEDULED).code == 0


def test_every_step_runs_after_a_failed_build(clone):
    clone.write({"models/fleet.sql": "select 1 as id, null::text as email"})
    try:
        done = shell(clone, SCHEDULED)
        assert done.code == 1
        assert all(text in done.stdout for text in ("Checked 2 harvested tables", "Recent runs", "Not healthy"))
        assert written_on(clone, "FLEET")["Health"] == "failing: the test not_null_fleet_email failed on fleet"
        assert shell(clone.forget(), ELSEWHERE).code == 1
    finally:
        clone.write(FILES)
        assert shell(clone.forget(), SCHEDULED).code == 0
    assert shell(clone.forget(), ELSEWHERE).code == 0
    assert clone.call("shared-state", "prune", "--before", "30d").code == 0
