"""`annotate`, against the sandbox's harvest."""

import hashlib
import json
import threading

import pytest
from msgspec.structs import replace
from support.catalog import Answer
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage.catalog.oci.metadata import is_same_database
from dbt_oci_lineage.catalog.oci.sandbox import SandboxHarvest
from dbt_oci_lineage.cli import messages
from dbt_oci_lineage.dbt.model import DocumentedColumn, Outcome
from dbt_oci_lineage.state.choice import state_of

COLUMNS = {"feed": ["id", "price"], "fleet": ["id", "price"], "worth": ["id", "total"]}
HARVESTED = {("MAIN", name.upper()): [column.upper() for column in columns] for name, columns in COLUMNS.items()}


class Catalog(SandboxHarvest):
    """With a steward's view of it, and a script that may answer a call in its place."""

    def __init__(self, tables):
        super().__init__(tables)
        self.calls = []
        self.script = lambda method, path: None

    def answer(self, method, path, *rest):
        self.calls.append((method, path))
        return self.script(method, path) or super().answer(method, path, *rest)

    @property
    def writes(self):
        return [call for call in self.calls if call[0] != "GET"]

    def path(self, name):
        path = ""
        for part in name.upper().split("."):
            path = next(p for p, item in self.items.items() if p.startswith(path) and item.get("displayName") == part)
        return path

    def description(self, name):
        return self.items[self.path(name)].get("description")

    def values(self, name):
        members = self.items[self.path(name)].get("customPropertyMembers", [])
        return {member["displayName"]: member["value"] for member in members if member["value"]}

    def tags(self, name):
        return sorted(item["name"] for path, item in self.items.items() if path.startswith(f"{self.path(name)}/tags/"))

    def type_in(self, name, **fields):
        assert super().answer("PUT", self.path(name), {}, fields, None).status == 200

    def add_tag(self, name, tag, **fields):
        super().answer("POST", f"{self.path(name)}/tags", {}, {"name": tag, **fields}, None)


def nodes(description="Every bike.", tags=("core", "daily"), price="In euros.", id="The frame's number."):
    feed = node("feed", kind="source", columns=(DocumentedColumn("id", description=id),))
    fleet = node(
        "fleet",
        feed,
        code="select id, price from db.main.feed",
        description=description,
        tags=tags,
        meta={"owner": "Yard team"},
        owners=("Yard team",),
        file="models/fleet.sql",
        columns=(DocumentedColumn("price", description=price, tags=("money",)),),
    )
    return [feed, fleet, node("worth", fleet, code="select id, price * 2 as total from db.main.fleet")]


def build(site, **changes):
    feed, *models = nodes(**changes)
    run(site, [feed, *models], list(map(result, models)), COLUMNS)


@pytest.fixture
def catalog(site):
    site.add_project({})
    site.catalog.harvest = Catalog(HARVESTED)
    return site.catalog.harvest


def annotate(site, *options, code=0):
    site.catalog.harvest.calls.clear()
    done = site.call("annotate", *options)
    assert done.code == code, done.stderr
    return done


def test_it_shows_the_changes_then_writes_them_once(site, catalog):
    build(site)
    shown = annotate(site, "--oci-dry-run").stdout
    assert 'description: (empty) -> "Every bike."' in shown
    assert catalog.writes == []

    annotate(site)
    assert catalog.description("fleet") == "Every bike."
    assert catalog.tags("fleet") == ["core", "daily"]
    assert catalog.tags("fleet.price") == ["money"]
    values = catalog.values("fleet")
    assert values.pop("Last built").endswith(" UTC")
    assert values == {"Owner": "Yard team", "Health": "healthy", "Code": "models/fleet.sql"}
    assert catalog.description("worth.id") == "The frame's number.\n\nInherited from feed.id."
    assert catalog.description("worth.total") is None

    assert "Nothing needed to change" in annotate(site).stdout
    assert catalog.writes == []
    assert sum(path.startswith(catalog.path("fleet")) for _, path in catalog.calls) == 3 + 1  # one tagged column


def test_it_updates_and_removes_its_own_and_keeps_a_stewards(site, catalog):
    catalog.items["types/table"]["customProperties"] = [{"key": "rating"}]
    catalog.type_in("fleet", customPropertyMembers=[{"key": "rating", "displayName": "Rating", "value": "gold"}])
    catalog.type_in("fleet.price", description="Before tax.")
    catalog.add_tag("fleet", "Daily")
    catalog.add_tag("fleet", "vehicle", termKey="a term")
    build(site, tags=("core", "daily", "vehicle"))
    assert "Kept 1 text that dbt-oci has no record of writing: fleet.price (description)" in annotate(site).stdout

    members = catalog.items[catalog.path("fleet")]["customPropertyMembers"]
    catalog.type_in(
        "fleet", customPropertyMembers=[m | {"value": "Finance"} if m["displayName"] == "Owner" else m for m in members]
    )
    build(site, description="Every bike that we own.", tags=(), id=None)
    annotate(site)
    assert catalog.description("fleet") == "Every bike that we own."
    assert catalog.description("fleet.price") == "Before tax."
    assert catalog.description("worth.id") == ""
    assert catalog.tags("fleet") == ["Daily", "vehicle"]

    annotate(site, "--overwrite")
    assert catalog.description("fleet.price") == "In euros."
    assert catalog.values("fleet")["Owner"] == "Finance"
    assert catalog.values("fleet")["Rating"] == "gold"


def test_a_steward_who_edits_at_the_same_moment_wins(site, catalog):
    def edit_first(method, path):
        if (method, path) == ("PUT", catalog.path("fleet")) and not catalog.description("fleet"):
            catalog.type_in("fleet", description="Typed a moment ago.")

    build(site)
    catalog.script = edit_first
    assert "fleet (description)" in annotate(site).stdout
    assert catalog.description("fleet") == "Typed a moment ago."
    assert catalog.values("fleet")["Owner"] == "Yard team"


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_run_that_is_killed_still_knows_its_own_texts(site, catalog, request, is_shared):
    if is_shared:
        request.getfixturevalue("bucket")
    build(site)
    reached, released = threading.Event(), threading.Event()

    def hold_the_second_tag(method, path):
        if method == "POST" and path.endswith("/tags") and catalog.tags("fleet"):
            reached.set()
            released.wait(60)
            return Answer(None)
        return None

    catalog.script = hold_the_second_tag
    process = site.start("annotate", "--oci-concurrency", "1")
    assert reached.wait(60)
    site.kill(process)
    released.set()
    catalog.script = lambda *_: None
    if is_shared:
        site.forget()
    build(site, description="Newer.", tags=("daily",))
    assert "Kept" not in annotate(site).stdout
    assert catalog.description("fleet") == "Newer."
    assert catalog.tags("fleet") == ["daily"]


def test_the_record_moves_to_shared_state_and_outlasts_a_summary(site, catalog, request):
    build(site)
    annotate(site)
    bucket = request.getfixturevalue("bucket")
    build(site)
    annotate(site)
    while not any("summary" in name for name in bucket.objects):
        build(site.forget(), description="Newer.")
    build(site.forget(), description="Newer.")
    objects = len(bucket.objects)
    assert '"Every bike." -> "Newer."' in annotate(site.forget(), "--oci-dry-run").stdout
    assert len(bucket.objects) == objects


def test_with_no_record_texts_are_kept_but_health_stays_true(site, catalog):
    build(site)
    annotate(site)
    build(site.forget(), description="Newer.")
    feed, fleet, worth = nodes(description="Newer.")
    run(site, [feed, fleet, worth], [result(fleet, "error", Outcome.FAIL, message="Cannot convert 'Ada'")], COLUMNS)
    annotate(site)
    assert catalog.description("fleet") == "Every bike."
    assert catalog.values("fleet")["Health"] == "failed"
    assert catalog.values("worth")["Health"] == "stale: fleet"


def test_a_partial_run_removes_nothing(site, catalog):
    build(site)
    annotate(site)
    site.events_file.unlink()
    feed, fleet, worth = nodes()
    run(site, [feed, fleet, worth], [result(worth)], COLUMNS)
    annotate(site)
    assert catalog.description("fleet") == "Every bike."
    assert catalog.description("worth.id").startswith("The frame's number.")
    assert catalog.tags("fleet") == ["core", "daily"]


def test_an_excluded_table_loses_our_texts_and_is_named_nowhere(site, catalog):
    build(site, id="Kept in the fleet table.")
    annotate(site)
    feed, fleet, worth = nodes(id="Kept in the fleet table.")
    run(site, [feed, fleet, worth], [result(fleet, "error", Outcome.FAIL)], COLUMNS)
    site.write({"dbt_oci.yml": "exclude: ['tag:daily']"})
    assert "Left out 1 text naming an excluded table: feed.id" in annotate(site).stdout
    assert catalog.values("fleet") == {}
    assert catalog.tags("fleet") == []
    assert catalog.values("worth")["Health"] == "stale: the cause is not shown"
    assert [catalog.description(name) for name in ("fleet", "feed.id", "worth.id")] == ["", "", ""]


def test_a_secret_is_masked_and_a_long_text_is_cut_at_a_word(site, catalog):
    build(site, description="The key is hunter2hunter2.", price="größer " * 1000)
    site.env["DBT_ENV_SECRET_KEY"] = "hunter2hunter2"
    annotate(site)
    assert "hunter2" not in catalog.description("fleet")
    assert catalog.description("fleet.price").endswith("größer größer [cut: dbt has the rest]")
    assert 3900 < len(catalog.description("fleet.price").encode()) <= 4000


def test_a_name_that_matches_no_table_or_two_is_skipped_and_named(site, catalog):
    site.catalog.harvest = catalog = Catalog({("MAIN", "FLEET"): ["ID"], ("MAIN", "Worth"): [], ("MAIN", "WORTH"): []})
    build(site)
    shown = annotate(site).stdout
    assert "Skipped 1 table (not harvested): feed" in shown
    assert "Skipped 1 table (several harvested tables have the same name, in Sandbox warehouse): worth" in shown
    assert "Skipped 1 column (not harvested): fleet.price" in shown
    assert catalog.values("worth") == {}


@pytest.mark.parametrize(
    ("denied", "rights", "description"),
    [
        ("entities", "use data-catalog-data-assets", None),
        ("namespaces", "manage data-catalog-namespaces", "Every bike."),
    ],
)
def test_without_a_right_it_names_the_policy_and_writes_what_it_may(site, catalog, denied, rights, description):
    build(site)
    catalog.script = lambda method, path: method != "GET" and denied in path and Answer.error(404, "NotAuthorized")
    assert f"to {rights} in tenancy" in annotate(site, code=3).stderr
    assert catalog.description("fleet") == description


def test_tables_whose_updates_all_fail_still_count_as_checked(site, catalog):
    build(site)
    catalog.script = lambda method, path: Answer.error(400, "InvalidParameter") if method == "PUT" else None
    assert "Checked 3 harvested tables, and updated 0 tables and 0 columns." in annotate(site, code=3).stdout


def test_it_waits_when_it_is_throttled(site, catalog):
    build(site)
    catalog.script = lambda *_: (
        len(catalog.calls) % 4 == 0 and Answer.error(429, "TooManyRequests", {"retry-after": "0.01"})
    )
    annotate(site)
    assert catalog.tags("fleet") == ["core", "daily"]


def in_schema(schema):
    return [replace(each, relation=replace(each.relation, schema=schema)) for each in nodes()[1:2]]


def test_a_target_leaves_anothers_tables_and_clears_its_own_old_one(site, catalog):
    site.catalog.harvest = catalog = Catalog({(schema, "FLEET"): [] for schema in ("LIVE", "DEV", "NEW")})

    def described():
        return sum(bool(item.get("description")) for item in catalog.items.values())

    for target, schema, expected in (("prod", "live", 1), ("dev", "dev", 2), ("prod", "new", 2)):
        run(site, in_schema(schema), target=target)
        annotate(site)
        assert described() == expected


def test_the_record_of_release_0_1_0_is_taken_over_by_the_target_that_has_its_table(site, catalog):
    catalog.type_in("fleet", description="Older.")
    written = {"": {"digests": {"description": [hashlib.sha256(b"Older.").hexdigest()[:16]]}}}
    text = json.dumps({"node": "model.shop.fleet", "name": "db.main.fleet", "items": written})
    state_of(site.settings()).save_annotations("shop", {"warehouse/MAIN/FLEET": text})
    run(site, in_schema("other"), target="ci")
    annotate(site)
    assert catalog.description("fleet") == "Older."
    build(site)
    annotate(site)
    assert catalog.description("fleet") == "Every bike."


@pytest.mark.parametrize("is_on_a_connection", [False, True])
def test_a_table_of_another_database_is_skipped(site, catalog, is_on_a_connection):
    holder = catalog.items["dataAssets/warehouse"]
    if is_on_a_connection:
        holder = catalog.answer("POST", "dataAssets/warehouse/connections", {}, {}, None).body
    holder["properties"] = {"default": {"database": "archive"}}
    build(site)
    assert "Skipped 3 tables (harvested from the database archive, and not db; " in annotate(site).stdout
    assert catalog.writes == []
    holder["properties"] = {"default": {"database": "DB"}}
    annotate(site)
    assert catalog.description("fleet") == "Every bike."


@pytest.mark.parametrize(
    ("service", "is_same"),
    [("bikes_high", True), ("g1a2_bikes_low.adb.oraclecloud.com", True), ("old_bikes", False), ("cars_high", False)],
)
def test_an_autonomous_database_has_several_services(service, is_same):
    assert is_same_database("BIKES", service) is is_same


def test_a_project_that_only_reads_a_table_writes_no_health(site, catalog):
    feed, fleet, worth = nodes()
    run(site, [feed, fleet, worth], [result(fleet, "error", Outcome.FAIL)], COLUMNS)
    annotate(site)
    source = node("fleet", kind="source")
    run(site.forget(), [source], [result(source, "pass", age_seconds=1)], COLUMNS, command="source freshness")
    annotate(site)
    assert catalog.values("fleet")["Health"] == "failed"


def test_a_text_never_names_an_excluded_table_that_has_not_run(site, catalog):
    site.write({"dbt_oci.yml": "exclude: ['tag:private']"})
    feed, fleet, _ = nodes(description="All but those in write_offs.")
    run(site, [feed, fleet, node("write_offs", tags=("private",))], [result(fleet)], COLUMNS)
    annotate(site)
    assert not catalog.description("fleet")


@pytest.mark.parametrize("moment", ["GET", "PUT", "POST"])
def test_two_runs_at_once_both_keep_what_they_wrote(site, catalog, moment):
    """The second starts and ends while one call of the first is under way."""
    build(site)
    started = threading.Lock()

    def run_another(method, path):
        if method == moment and path.startswith(catalog.path("fleet")) and started.acquire(blocking=False):
            assert site.run("annotate").code == 0

    catalog.script = run_another
    annotate(site, "--oci-concurrency", "1")
    build(site, description="Newer.", tags=(), price="Net.", id="A number.")
    assert "Kept" not in annotate(site).stdout
    assert [catalog.description(name) for name in ("fleet", "fleet.price")] == ["Newer.", "Net."]
    assert catalog.tags("fleet") == []


def test_others_properties_are_sent_back_whole_and_are_not_associated_again(site, catalog):
    catalog.items["types/table"]["customProperties"] = [{"key": "stewards"}]
    stewards = [{"key": "stewards", "displayName": "Stewards", "value": name} for name in ("Ann", "Bob")]
    catalog.type_in("fleet", customPropertyMembers=stewards)
    build(site)
    annotate(site)
    assert catalog.items[catalog.path("fleet")]["customPropertyMembers"][:2] == stewards
    assert catalog.items["types/table"]["customProperties"].count({"key": "stewards"}) == 1


def test_the_code_of_a_packages_model_names_the_package(site, catalog):
    run(site, [replace(nodes()[1], unique_id="model.rentals.fleet", package="rentals")], columns=COLUMNS)
    annotate(site)
    assert catalog.values("fleet")["Code"] == "models/fleet.sql in the package rentals"


def test_omitted_tags_are_not_written(site, catalog):
    site.write({"dbt_oci.yml": "omit_facets: [tags]"})
    build(site)
    annotate(site)
    assert catalog.tags("fleet") == catalog.tags("fleet.price") == []


def test_a_tag_follows_its_values_and_stays_where_they_are_not_known(site, catalog):
    def build_worth(sql, **more):
        feed, fleet, worth = nodes()
        worth = replace(worth, code=sql, **more)
        run(site, [feed, fleet, worth], [result(fleet), result(worth)], COLUMNS)
        return annotate(site, "--inherit", "tag:money").stdout

    catalog.add_tag("worth.id", "money")
    build_worth("select id, price * 2 as total from db.main.fleet")
    assert catalog.tags("worth.total") == ["money"]
    assert "not fully known: worth" in build_worth("def model(dbt, session): ...", language="python")
    assert catalog.tags("worth.total") == ["money"]
    build_worth("select id, md5(price) as total from db.main.fleet")
    assert (catalog.tags("worth.total"), catalog.tags("worth.id")) == ([], ["money"])
    assert "Did you mean tag:money?" in annotate(site, "--inherit", "tag:monye", code=2).stderr


def test_a_dry_run_starts_with_its_summary_and_a_log_shows_progress(site, catalog, monkeypatch):
    monkeypatch.setattr(messages, "_SECONDS_BETWEEN_LINES", 0)
    build(site)
    done = annotate(site, "--oci-dry-run")
    assert done.stdout.startswith("Checked 3 harvested tables, and would update")
    assert "Still annotating: 3 of 3" in done.stderr
