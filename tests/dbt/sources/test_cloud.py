"""A loopback dbt Cloud that serves the example's real artifacts, in the shapes of its OpenAPI description."""

import json
import re
from datetime import date, datetime, timedelta, timezone
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import pytest
from support.events import assert_valid, of_job, schema, writers
from support.servers import serving

from dbt_oci_lineage import Report, send_events

STEPS = ["Clone git repository", "Invoke dbt with `dbt deps`", "Build", "dbt compile --write-catalog"]
ENVIRONMENT, CONNECTION = "/api/v3/projects/2/environments/5/", "/api/v3/connections/6/"
VARIABLES = "/api/v3/projects/2/environment-variables/job/"
REFUSED = 403, {}, {}

pytestmark = pytest.mark.xdist_group("example")


class Cloud:
    def __init__(self, target):
        self.target = target
        self.statuses = {1: 20}  # by run, oldest first. Run N finished N days into 2026
        self.with_steps = {1}
        self.environments = {}  # by run, if not the job's
        self.replies = {ENVIRONMENT: {"data": {"connection_id": 6}}}
        self.connect(path="bike_share.duckdb")
        self.faults = []

    def connect(self, **fields):
        self.replies[CONNECTION] = {"data": {"config": fields}}

    def run(self, id):
        steps = [{"index": index, "name": name} for index, name in enumerate(STEPS, 1)]
        return {
            "id": id,
            "status": self.statuses[id],
            "project_id": 2,
            "job_definition_id": 3,
            "environment_id": self.environments.get(id, 5),
            "job": {"name": "Nightly", "environment_id": 5},
            "run_steps": steps if id in self.with_steps else [],
            "finished_at": f"{date(2025, 12, 31) + timedelta(id)} 02:05:00.000000+00:00",
        }

    def __call__(self, request):
        if request.headers.get("authorization") != "Token cloudtoken":
            return 401, {}, {}
        if self.faults:
            return self.faults.pop()
        url = urlsplit(request.path)
        path, query = url.path.replace("/accounts/9", ""), dict(parse_qsl(url.query))
        if reply := self.replies.get(path) or self.replies.get((path, query.get("step"))):
            return reply
        if path == "/api/v2/runs/":
            assert query["job_definition_id"] == "3"
            assert query["order_by"] == "-finished_at"
            return {
                "data": [self.run(id) for id in reversed(self.statuses)][int(query["offset"]) :][: int(query["limit"])]
            }
        if match := re.fullmatch(r"/api/v2/runs/(\d+)/", path):
            return {"data": self.run(int(match[1]))}
        file = self.target / path.rpartition("/")[2]
        return file.read_bytes() if "/artifacts/" in path and file.exists() else (404, {}, {})


@pytest.fixture
def cloud(site, example):
    made = Cloud(example.project / "target")
    with serving(made) as url:
        site.env |= {"DBT_CLOUD_HOST": url, "DBT_CLOUD_ACCOUNT_ID": "9", "DBT_CLOUD_API_TOKEN": "cloudtoken"}
        yield made


class Sent(NamedTuple):
    report: Report
    days: list  # of the runs that the catalog got


@pytest.fixture
def send(site, cloud, monkeypatch):
    """Send in this process, which is quicker."""
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(site.project)

    def send(**options):
        before = len(site.received)
        report = send_events(site.project, **options)
        days = [int(event["eventTime"][8:10]) for event in of_job(site.received[before:], "Nightly")]
        return Sent(report, sorted(days))

    return send


def test_a_failed_run_is_sent_under_one_parent_with_a_local_runs_names(site, cloud, example):
    cloud.faults = [(429, {}, {"retry-after": "0"}), (502, {}, {})]
    run = site.call("send-events", "--cloud-run", "1")
    assert run.code == 0
    assert_valid(run.events)

    def names(events):
        return {(e["job"]["name"], d["namespace"], d["name"]) for e in events for d in e["inputs"] + e["outputs"]}

    assert names(run.received) == names(example.build.received)
    start, end = of_job(run.events, "dbt-cloud-Nightly")
    assert end["eventType"] == "FAIL"
    assert (
        writers(run.received)["fct_trips"]["run"]["facets"]["parent"]["root"]["run"]["runId"] == start["run"]["runId"]
    )


def test_a_jobs_finished_runs_are_each_sent_once(site, cloud):
    cloud.statuses = dict.fromkeys(range(1, 104), 10) | {104: 3}
    assert len(of_job(site.call("send-events", "--cloud-job", "3").received, "Nightly")) == 103
    cloud.statuses[104] = 10
    run = site.call("send-events", "--cloud-job", "3")
    assert len(run.received) == 1
    assert "1 run to send" in run.stderr
    assert site.call("send-events", "--cloud-job", "3").code == 0


def test_since_leaves_earlier_runs_out_of_later_calls_too(site, cloud, send):
    cloud.statuses, cloud.with_steps = dict.fromkeys(range(1, 6), 10), ()
    assert len(site.call("send-events", "--cloud-job", "3", "--since", "2026-01-04T02:05:00Z").received) == 2
    cloud.statuses[6] = 10
    assert send(cloud_job=3).days == [6]
    assert send(cloud_job=3, since=date(2026, 1, 3)).days == [3]
    assert "is not a time" in send(cloud_job=3, since="Monday").report.problems[0]
    assert "Give --cloud-job too" in send(cloud_run=1, since="2026-01-01").report.problems[0]


def test_a_bad_run_is_reported_and_tried_again_until_a_later_one_is_sent(cloud, send):
    cloud.statuses, cloud.with_steps, cloud.environments = dict.fromkeys((1, 2, 3), 10), {1, 3}, {3: 404}
    cloud.replies["/api/v2/runs/1/artifacts/manifest.json"] = b'{"nodes'
    report, sent = send(cloud_job=3)
    damaged, unnamed = report.problems
    assert sent == [2]
    assert not report.is_whole
    assert damaged.startswith("Run 1 is skipped: manifest.json of step 3 is incomplete")
    assert re.match("Run 3 is skipped: .* has no projects/2/environments/404 .*--oci-namespace", unnamed)
    cloud.statuses[4] = 10
    report, sent = send(cloud_job=3)
    assert sent == [4]
    assert report.problems == (unnamed,)
    report, sent = send(cloud_job=3)
    assert sent == []
    assert report.is_whole


@pytest.mark.parametrize(
    ("path", "status"), [("/api/v2/runs/2/artifacts/manifest.json", 403), (ENVIRONMENT, 401), (CONNECTION, 429)]
)
def test_an_outage_or_a_refusal_passes_nothing_over(cloud, send, path, status):
    cloud.statuses, cloud.with_steps, sound = dict.fromkeys((1, 2, 3), 10), {2}, cloud.replies
    cloud.replies = sound | {path: (status, {}, {"retry-after": "0"})}
    report, sent = send(cloud_job=3)
    assert sent == [1]
    assert not report.is_whole
    cloud.replies = sound
    assert send(cloud_job=3).days == [2, 3]


def test_jinja_is_rendered_from_the_jobs_variables_and_columns_come_from_any_step(site, cloud, send):
    cloud.connect(path="{{ env_var('DBT_A') }}/{{ env_var('DBT_B') }}", role="{{ env_var('DBT_ENV_SECRET_ROLE') }}")
    levels = {level: {"id": 1, "value": level} for level in ("project", "environment", "job")}
    cloud.replies[VARIABLES] = {"data": {"DBT_A": levels, "DBT_B": levels | {"job": None}}}
    plans = {"metadata": {"database": "bike_share", "schema": "main", "name": "plans"}}
    cloud.replies["/api/v2/runs/1/artifacts/catalog.json", "4"] = {
        "metadata": {"generated_at": datetime.now(timezone.utc).isoformat()},
        "nodes": {"plans": plans | {"columns": {"a": {"name": "plan_code", "type": "TEXT"}}}},
    }
    send(cloud_run=1)
    (table,) = writers(site.received)["plans"]["outputs"]
    assert table["namespace"] == "duckdb://job/environment"
    assert schema(table) == [("plan_code", "TEXT")]


@pytest.mark.parametrize(
    ("name", "variables"),
    [
        ("'DBT_A', 'a guess'", REFUSED),
        ("'DBT_A'", {"data": {}}),
        ("'DBT_ENV_SECRET_A'", {"data": {"DBT_ENV_SECRET_A": {"project": {"value": "**********"}}}}),
    ],
)
def test_jinja_that_cannot_be_rendered_is_never_sent(cloud, send, name, variables):
    cloud.connect(path="{{ env_var(" + name + ") }}")
    cloud.replies[VARIABLES] = variables
    report, sent = send(cloud_job=3)
    assert sent == []
    assert report.accepted == 0
    assert re.search("holds Jinja.*--oci-namespace", report.problems[0])


def test_without_the_connection_it_asks_for_a_namespace(site, cloud):
    cloud.replies[CONNECTION] = REFUSED
    run = site.call("send-events", "--cloud-run", "1")
    assert run.code == 2
    assert run.received == []
    assert "--oci-namespace" in run.stderr
    run = site.call("send-events", "--cloud-run", "1", "--oci-namespace", "duckdb://mine")
    assert writers(run.received)["plans"]["outputs"][0]["namespace"] == "duckdb://mine"


def test_the_token_does_not_follow_a_redirect(site, cloud):
    seen = []
    with serving(lambda request: seen.append(request.headers) or (403, {}, {})) as elsewhere:
        cloud.faults = [(302, {}, {"location": elsewhere})]
        run = site.call("send-events", "--cloud-run", "1")
    assert run.code == 2
    assert len(seen) == 1
    assert "cloudtoken" not in json.dumps(seen) + run.stderr


@pytest.mark.parametrize(("token", "said"), [(None, "Set DBT_CLOUD_API_TOKEN"), ("wrong", "answered 401")])
def test_a_bad_token_is_named(site, cloud, token, said):
    run = site.call("send-events", "--cloud-run", "1", env={"DBT_CLOUD_API_TOKEN": token})
    assert run.code == 2
    assert said in run.stderr


def test_from_python_the_account_and_host_may_be_keywords(site, cloud, send, monkeypatch):
    monkeypatch.delenv("DBT_CLOUD_HOST")
    monkeypatch.delenv("DBT_CLOUD_ACCOUNT_ID")
    report, _ = send(cloud_run=1, cloud_account=9, cloud_host=site.env["DBT_CLOUD_HOST"])
    assert report.tables == 8


def test_with_shared_state_a_new_machine_knows_which_runs_were_sent(site, cloud, send):
    cloud.statuses, cloud.with_steps = {1: 10}, ()
    assert send(cloud_job=3, shared_state=site.root / "shared").days == [1]
    cloud.statuses[2] = 10
    site.forget()
    assert send(cloud_job=3, shared_state=site.root / "shared").report.accepted == 1


def test_an_environment_may_have_its_connection_from_a_profile(cloud, send):
    cloud.replies[ENVIRONMENT] = {"data": {"primary_profile_id": 8}}
    cloud.replies["/api/v3/projects/2/profiles/8/"] = {"data": {"connection_id": 6}}
    report, _ = send(cloud_run=1)
    assert report.problems == ()
    assert report.accepted
