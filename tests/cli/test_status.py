import json

import pytest
from support.catalog import Answer
from support.events import content, payload
from support.nodes import node
from support.runs import run

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_ID, CATALOG_PATH, DATA_ASSET_KEY
from dbt_oci_lineage.catalog.outbox.delivery import Delivery
from dbt_oci_lineage.catalog.outbox.ledger import KEPT_RUNS, RunStart
from dbt_oci_lineage.catalog.outbox.storage import Put, opened
from dbt_oci_lineage.cli import status
from dbt_oci_lineage.events.privacy.filter import Filter

BASE, OTHER = node("base"), node("other")
WHOLE = "dbt-run-shop"


@pytest.fixture
def failing(site):
    """The jobs whose imports are accepted, and then fail."""
    jobs = set()

    def start_import(event, _):
        path = f"{CATALOG_PATH}/jobs/job/executions/{len(site.received)}"
        has_failed = event["job"]["name"].rpartition(".")[2] in jobs
        site.catalog.readable[path] = {"lifecycleState": "FAILED" if has_failed else "SUCCEEDED_WITH_WARNINGS"}
        site.catalog.readable[f"{path}/logs"] = {"items": [{"severity": "ERROR", "logMessage": "No such entity"}]}
        return Answer(200, {"importJobKey": "job", "importJobExecutionKey": path.rpartition("/")[2]}, keeps_event=True)

    site.catalog.script = start_import
    site.env |= {"DBT_OCI_SEND": "changes", "DBT_OCI_CONCURRENCY": "1"}
    return jobs


def failures(site):
    return [(each.job_name, each.message) for each in status.read(site.dbt_project()).failed_imports]


def test_each_run_is_credited_with_its_own_events_whoever_sent_them(site):
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    run(site, [BASE], command="seed")
    assert [(r.accepted, r.waiting) for r in status.read(site.dbt_project()).runs] == [(0, 2)]
    site.catalog.script = lambda e, _: Answer.error(400, "Bad") if e["job"]["name"].endswith("other") else None
    run(site, [OTHER])
    run(site, [BASE], settings=site.settings(send="changes"), command="build")
    output = json.loads((shown := site.call("status", "--json")).stdout)
    rows = [
        [each[name] for name in ("command", "accepted", "unchanged", "waiting", "rejected")] for each in output["runs"]
    ]
    assert shown.code == 3
    assert rows == [["build", 0, 1, 0, 0], ["run", 1, 0, 0, 1], ["seed", 2, 0, 0, 0]]
    assert "to read data-catalogs in tenancy" in shown.stderr


def test_under_the_least_policy_it_stops_asking_and_without_a_catalog_it_still_answers(site):
    run(site, [node(f"model_{number}") for number in range(9)])
    report = status.read(site.dbt_project(concurrency=2))
    assert report.open_imports == 10
    assert len(site.catalog.calls) == 2
    assert report.failed_imports == []
    site.key_file.unlink()
    shown = site.call("status")
    assert shown.code == 0
    assert shown.stdout.splitlines()[2].split()[2:] == ["run", "dev", "10", "0", "0", "0"]


@pytest.mark.parametrize(("job", "resent"), [("other", [WHOLE, "other"]), (WHOLE, [WHOLE])])
def test_a_failed_import_is_sent_again_and_a_success_clears_it(site, failing, job, resent):
    failing.add(job)
    run(site, [BASE, OTHER])
    assert [(name.rpartition(".")[2], why) for name, why in failures(site)] == [(job, "No such entity")]
    site.catalog.calls.clear()
    assert len(failures(site)) == 1
    assert site.catalog.calls == []
    failing.clear()
    assert run(site, [BASE, OTHER]).sent_jobs == resent
    assert failures(site) == []
    assert run(site, [BASE, OTHER]).sent_jobs == []


def test_the_same_event_gets_a_new_retry_token_after_its_import_failed(site, failing):
    failing.add("job")
    for _ in range(2):
        delivery = Delivery(Destination.of(site.settings()), Filter(site.settings()))
        delivery.store([payload()], Put.FINAL)
        delivery.wait(10, lambda *_: True)
        assert delivery.close().accepted == 1
        assert len(failures(site)) == 1
    assert list(site.catalog.attempts.values()) == [1, 1]


def test_a_target_that_does_not_publish_shows_the_one_that_does(site):
    run(site, [BASE], target="ci")
    site.add_project(
        {"dbt_oci.yml": f"targets: {{ci: {{catalog_id: {CATALOG_ID}, data_asset_key: {DATA_ASSET_KEY}}}}}"}
    )
    shown = site.call("status", "--json", env={"DBT_OCI_CATALOG_ID": None, "DBT_OCI_DATA_ASSET_KEY": None})
    assert [(each["target"], each["accepted"]) for each in json.loads(shown.stdout)["runs"]] == [("ci", 2)]


def test_the_sandbox_keeps_its_runs_apart(site):
    run(site, [BASE], settings=site.settings(sandbox=True))
    report = status.read(site.dbt_project(sandbox=True))
    assert [each.accepted for each in report.runs] == [2]
    assert report.succeeded_imports == 2
    assert status.read(site.dbt_project()).runs == []


def test_the_list_of_runs_is_bounded(site):
    to = Destination.of(site.settings())
    with opened(site.root) as outbox:
        for number in range(KEPT_RUNS + 5):
            outbox.note_run(to, RunStart(payload().time, str(number)))
        assert [each.command for each in outbox.ledger.runs(to)] == [str(n) for n in range(KEPT_RUNS + 4, 4, -1)]


def test_an_import_that_failed_at_once_no_longer_counts_after_a_later_one_succeeds(site):
    failed = {"importJobKey": "job", "importJobExecutionKey": "one", "importJobExecutionStatus": "FAILED"}
    site.catalog.script = lambda *_: Answer(200, failed)
    run(site, [BASE])
    assert site.call("status").code == 3
    site.catalog.script = lambda *_: None
    run(site, [BASE])
    shown = site.call("status")
    assert shown.code == 0
    assert "2 older rejected events replaced by newer lineage" in shown.stdout


def test_an_answer_that_says_the_import_succeeded_clears_the_failure(site, failing):
    failing.add("base")
    run(site, [BASE])
    assert len(failures(site)) == 1
    done = {"importJobKey": "job", "importJobExecutionKey": "unreadable", "importJobExecutionStatus": "SUCCEEDED"}
    site.catalog.script = lambda *_: Answer(200, done, keeps_event=True)
    run(site, [BASE])
    assert failures(site) == []


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_failed_import_no_longer_counts_once_its_table_is_excluded(site, failing, is_shared):
    failing |= {"base", "payroll"}
    site.env["DBT_OCI_SHARED_STATE"] = str(site.root / "shared") if is_shared else ""
    foreign = json.dumps(content("payroll", outputs=[{"namespace": "db", "name": "hr.salaries"}])).encode()
    run(site, [BASE, OTHER])
    site.call("publish", "-", stdin=foreign)
    assert site.call("status").code == 1
    site.env["DBT_OCI_EXCLUDE"] = "base,hr.*"
    assert [job for job, _ in failures(site)] == ["payroll"]
    site.call("publish", "-", stdin=foreign)
    assert site.call("status").code == 0
