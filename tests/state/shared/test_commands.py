"""The commands, on a machine that has never run dbt."""

import json
from datetime import datetime, timezone

import pytest
from support.bucket import ADDRESS, error
from support.catalog import Answer
from support.events import content
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage import send_events
from dbt_oci_lineage.dbt.model import Outcome

BASE = node("base", code="select 1 as id, 2 as price")
TOP = node("top", BASE, code="select price as id from db.main.base")
COLUMNS = {"base": ["id", "price"]}


@pytest.fixture
def shop(site, bucket):
    site.add_project({})
    run(site, [BASE, TOP], columns=COLUMNS)
    return site.forget()


def downstream(site, *args):
    return [table["node"] for table in json.loads(site.call("impact", *args, "--format=json").stdout)["downstream"]]


def test_questions_are_answered_from_it_now_and_as_it_was(shop):
    then = datetime.now(timezone.utc).isoformat()
    run(shop, [BASE, node("new", BASE)], columns=COLUMNS)
    assert downstream(shop.forget(), "base") == ["model.shop.new"]
    assert downstream(shop, "base", "--as-of", then) == ["model.shop.top"]
    assert shop.call("graph").code == 0
    assert "model.shop.new" in (shop.project / "target/lineage.html").read_text()


def test_health_remembers_a_fix_that_another_machine_made(shop):
    def states():
        output = json.loads(shop.forget().call("health", "--json").stdout)
        return {table["node"]: table["state"] for table in output["tables"]}

    run(shop, [BASE, TOP], [result(BASE, "error", Outcome.FAIL, message="No such column")])
    assert states() == {"model.shop.base": "failed", "model.shop.top": "stale"}
    for _ in range(2):
        run(shop.forget(), [BASE, TOP], [result(BASE)], COLUMNS)
        assert states() == {"model.shop.top": "stale"}
    run(shop.forget(), [BASE, TOP], [result(TOP)], COLUMNS)
    assert states() == {}


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["graph", "--as-of=2020-01-01"], "has no lineage of target dev by then"),
        (["graph", "--as-of=Monday"], "is not a time"),
        (["graph", "--as-of=2020-01-01", "--oci-sandbox"], "--as-of answers from shared state"),
        (["impact", "--baseline=target:typo"], "has no lineage of target typo"),
    ],
)
def test_a_question_that_it_cannot_answer_exits_2(shop, args, said):
    done = shop.call(*args)
    assert done.code == 2
    assert said in done.stderr


def test_a_question_does_not_guess_when_the_bucket_is_denied(shop, bucket):
    run(shop, [BASE, TOP])
    bucket.script = lambda _: error(404, "BucketNotFound")
    for args in (["impact", "base"], ["status"], ["outbox", "list"]):
        done = shop.call(*args)
        assert done.code == 2
        assert f"Shared state {ADDRESS} cannot be used" in done.stderr


def test_a_pull_request_only_reads_and_sees_another_projects_reader(shop, bucket):
    source = node("base", kind="source")
    theirs = node("theirs", source, code="select price as id from db.main.base")
    run(shop, [source, theirs], [result(theirs)], COLUMNS, project_name="other")
    bucket.requests.clear()
    shop.env["DBT_OCI_DRY_RUN"] = "true"
    run(shop.forget(), [node("base", code="select 1 as id")], target="ci")
    done = shop.call("impact", "-t", "ci", "--baseline", "target:dev", "--fail-on-breaking")
    assert done.code == 1
    assert "theirs" in done.stdout
    assert set(bucket.requests) == {"GET"}


def test_publish_then_list_drop_and_flush_each_on_a_new_machine(shop):
    shop.catalog.script = lambda *_: Answer.error(404, "NotFound")
    done = shop.call("publish", "-", stdin=json.dumps([content("kept"), content("dropped")]).encode())
    assert f"2 undelivered events in shared state {ADDRESS}" in done.stderr
    ids = {entry["job_name"]: entry["id"] for entry in shop.forget().outbox()}
    assert shop.forget().call("outbox", "drop", ids["dropped"]).code == 0
    shop.catalog.script = lambda *_: None
    done = shop.forget().call("outbox", "flush")
    assert done.received == [content("kept")]
    assert done.code == 0
    assert shop.forget().outbox() == []


@pytest.mark.slow
def test_doctor_checks_reading_and_writing(shop, bucket):
    assert f"{ADDRESS} can be written" in shop.run("doctor").stdout
    bucket.script = lambda request: error(404, "BucketNotFound") if request.method == "PUT" else None
    done = shop.run("doctor")
    assert done.code == 1
    assert f"{ADDRESS} can be read" in done.stdout
    assert "request.permission = 'OBJECT_CREATE'" in done.stdout


@pytest.mark.xdist_group("example")
def test_from_python_in_a_folder(built, monkeypatch, tmp_path):
    for name, value in built.env.items():
        monkeypatch.setenv(name, value)
    options = {"shared_state": tmp_path / "mounted", "send": "changes"}
    reports = [send_events(built.project, state_dir=tmp_path / name, **options) for name in "ab"]
    assert [report.accepted for report in reports] == [15, 0]
