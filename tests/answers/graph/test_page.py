"""The page of `dbt-oci graph`, in a real browser."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.builds import Warehouse
from support.events import content
from support.site import Site

from dbt_oci_lineage.dbt.model import DocumentedColumn, ManifestExposure
from dbt_oci_lineage.events.event import encode_event

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

PEOPLE = {
    "models/contacts.sql": "{{ config(group='support') }} select email, colour from {{ source('crm', 'users') }}",
    "models/mailing.sql": """
        {{ config(materialized='table', meta={'owner': 'Marketing'}) }}
        select lower(email) as address, md5(email) as hashed, colour from {{ ref('contacts') }}
    """,
    "models/all.yml": """
        groups: [{name: support, owner: {name: Support desk}}]
        sources:
          - name: crm
            schema: main
            tables: [{name: users, config: {loaded_at_field: at_, freshness: {error_after: {count: 1, period: day}}}}]
        models:
          - name: contacts
            columns:
              - {name: email, config: {tags: [pii], meta: {class: secret}}}
              - {name: colour, config: {tags: [non_pii], meta: {class: public}}}
    """,
}

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="The page is not tested: install chromium, as .ci/run does"),
    pytest.mark.xdist_group("example"),
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def show(browser, site):
    page, problem = browser.new_page(), []
    page.on("pageerror", lambda error: problem.append(error))
    page.on("console", lambda message: problem.append(message.text))
    page.on("request", lambda request: request.url.startswith("file:") or problem.append(request.url))

    def shown(events, *options, address=""):
        site.write({"events.json": json.dumps(events)})
        assert site.call("graph", "events.json", *options).code == 0
        page.goto("about:blank")
        page.goto((site.project / "lineage.html").as_uri() + address)
        return page

    yield shown
    page.close()
    assert problem == []


def card(page, label):
    return page.locator(".card").filter(has=page.get_by_text(label, exact=True))


def test_tables_run_left_to_right_and_a_column_lights_its_path(show, example):
    page = show(example.build.events)
    lefts = [
        card(page, label).bounding_box()["x"]
        for label in ("app.trips", "stg_trips", "fct_trips", "dim_riders", "revenue_board")
    ]
    assert lefts == sorted(set(lefts))
    expect(card(page, "fct_trips")).to_contain_text("3 tests")
    card(page, "stg_trips").click()
    expect(page.locator("#details")).to_contain_text("where seconds >= 60")
    page.locator(".column", has_text="started_at").click()
    expect(page.locator(".row:not(.note)")).to_have_count(4)
    expect(card(page, "revenue_board")).to_be_visible()
    rows = sorted(page.locator(".row").all_inner_texts())
    assert rows == ["(source)", "last_trip_at", "started_at", "started_at", "started_at"]
    page.locator(".origin", has_text="app.trips.started_at").click()
    expect(page.locator("#details h2")).to_have_text("app.trips")
    page.go_back(), page.go_back()
    expect(page.locator(".card")).to_have_count(11)


@pytest.mark.parametrize("text", ["REVENUE.district_r", "main.station_revenue.district_rank"])
def test_search_finds_columns(show, example, text):
    page = show(example.build.events)
    page.keyboard.press("/")
    page.keyboard.type(text)
    page.keyboard.press("Enter")
    expect(page.locator(".row.chosen")).to_have_text("district_rank")


def test_the_keyboard_keeps_its_place(show, example):
    page = show(example.build.events)
    page.keyboard.press("/")
    page.keyboard.type("fct_trips")
    page.keyboard.press("Enter")
    expect(page.locator("#details h2")).to_be_focused()
    for chosen in (1, 0):
        page.locator(".column", has_text="fare_cents").press("Enter")
        expect(page.locator(".column.chosen")).to_have_count(chosen)
        expect(page.locator(".column", has_text="fare_cents")).to_be_focused()
    page.keyboard.press("Escape")
    expect(card(page, "fct_trips").locator(".head")).to_be_focused()
    page.keyboard.press("ArrowRight")
    assert page.locator(":focus").bounding_box()["x"] > card(page, "fct_trips").bounding_box()["x"]


def test_a_click_is_drawn_before_any_later_key_or_click_can_arrive(show, example):
    page = show(example.build.events)
    click_and_read = "button => { button.click(); return document.querySelector('#details h2')?.textContent }"
    assert card(page, "fct_trips").locator(".head").evaluate(click_and_read) == "fct_trips"
    page.go_back()
    expect(page.locator("#details")).to_be_hidden()


def test_a_column_lists_what_uses_it(show, example):
    page = show(example.build.events)
    card(page, "fct_trips").click()
    page.locator(".column", has_text="fare_cents").click()
    page.locator(".use", has_text="station_revenue.revenue").click()
    expect(page.locator("#details h2")).to_have_text("station_revenue")
    expect(page.locator(".use", has_text="revenue_board (dashboard)")).to_be_visible()


def test_search_finds_an_ephemeral_model(show, example):
    page = show(example.build.events)
    page.fill("#search", "int_trips_priced")
    page.keyboard.press("Enter")
    expect(page.locator("#details h2")).to_have_text("fct_trips")
    expect(page.locator("#details")).to_contain_text("Includes the ephemeral model int_trips_priced")


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """A project with personal data: its events after `sync` alone, and then after a late source and a parse error."""
    with Site(tmp_path_factory.mktemp("people")) as site:
        site.add_project(PEOPLE)
        site.sql("create table users as select 'a@b' email, 'red' colour, now()::timestamp - interval 9 day as at_")
        assert site.run("run", program="dbt").code == 0
        site.synced = site.run("sync").events
        assert site.run("source", "freshness").code == 1
        site.write({"models/broken.sql": "select * from {{ ref('fleeet') }}"})
        site.troubled = site.run("run").events
        yield site


@pytest.mark.slow
def test_owners_show_as_owners_and_what_is_not_known_is_said(show, people):
    page = show(people.synced)
    for table, owner in (("contacts", "Owner: Support desk"), ("mailing", "Owner: Marketing")):
        card(page, table).click()
        expect(page.locator(".owners")).to_have_text(owner)
        expect(page.locator("#details .tag", has_text="owner")).to_have_count(0)
    expect(page.locator("#details")).to_contain_text("Last built: not known \u00b7 Rows written: not known")


@pytest.mark.slow
@pytest.mark.parametrize("tag", ["pii", "class=secret"])
def test_a_steward_lists_tagged_data_on_a_phone_by_keyboard(show, people, tag):
    page = show(people.synced)
    page.set_viewport_size({"width": 390, "height": 844})
    page.keyboard.press("/")
    page.keyboard.type(f"tag:{tag}")
    page.keyboard.press("Enter")
    expect(page.locator(".holder code")).to_have_text(["contacts.email", "mailing.address"])
    expect(page.locator(".holder").last).to_contain_text("Owner: Marketing")
    expect(page.locator(".holder").last).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".column.chosen")).to_contain_text("address")
    expect(page.locator(".column.chosen")).to_be_focused()
    expect(page.locator(".column.chosen")).to_be_in_viewport()


def test_tab_goes_round_the_page_in_a_few_presses(show, example):
    page = show(example.build.events)
    card(page, "fct_trips").click()
    expect(page.locator("#details h2")).to_have_text("fct_trips")
    stops = page.locator("button:visible, input:visible").evaluate_all(
        "all => all.filter((e) => e.tabIndex >= 0).length"
    )
    assert stops <= 10


@pytest.mark.slow
def test_a_late_source_and_a_failed_run_are_said_plainly(show, people):
    page = show(people.troubled)
    expect(page.locator("#errors")).to_contain_text("fleeet")
    assert badges(page)["mailing"] == "stale"
    card(page, "crm.users").click()
    expect(page.locator(".check")).to_contain_text("Its newest row was 9 days old")
    expect(page.locator("#totals")).to_contain_text("1 late")
    expect(page.locator("#totals")).not_to_contain_text("failing")


def test_quotes_and_slashes_in_names(show):
    facets = {"schema": {"fields": [{"name": 'size "xl"'}]}}
    page = show([content(outputs=[{"namespace": "oracle://db", "name": "SAP./BIC/SALES", "facets": facets}])])
    expect(page.locator(".card")).to_have_attribute("data-kind", "table")
    page.fill("#search", 'size "xl"')
    page.keyboard.press("Enter")
    expect(page.locator(".row.chosen")).to_have_text('size "xl"')


def badges(page):
    return {lines[0]: lines[-1] for lines in map(str.splitlines, page.locator(".head").all_inner_texts())}


def test_a_broken_test_and_then_a_broken_model(show, built):
    joined = "select 1 from {{ ref('stg_riders') }}, {{ ref('stations') }} limit 2"
    built.write({"tests/no_negative_fares.sql": "select fare_centz from {{ ref('fct_trips') }}"})
    built.write({"tests/both.sql": "{{ config(severity='warn') }}" + joined})
    assert built.run("build").code == 1
    page = show(built.run("seed", "-s", "plans").events)  # which says nothing of what was skipped
    shown = badges(page)
    assert [shown[name] for name in ("fct_trips", "dim_riders", "revenue_board", "stations")] == [
        "\u2717 1 test",
        "skipped",
        "stale",
        "! 1 test",
    ]
    page.get_by_text("2 with a warning").click()
    page.locator("#details .entry", has_text="stations").click()
    expect(page.locator(".check")).to_contain_text("2 failing rows")
    card(page, "dim_riders").click()
    expect(page.locator(".check")).to_contain_text("Skipped in the last run.")
    page.get_by_text("1 failing").click()
    page.locator("#details .entry").click()
    expect(page.locator(".check")).to_contain_text("fare_centz")
    assert page.locator("#details h3").all_text_contents()[:2] == ["Tests that did not pass", "Columns"]

    built.write({"models/marts/fct_trips.sql": "select nonsense from {{ ref('int_trips_priced') }}"})
    built.events_file.unlink()
    run = built.run("build", "-s", "fct_trips+")
    assert not [event for event in run.received if "dim_riders" in json.dumps(event)]
    page = show(run.events)
    shown = badges(page)
    assert [shown[name] for name in ("fct_trips", "station_revenue", "revenue_board")] == ["failed", "skipped", "stale"]
    assert card(page, "fct_trips").bounding_box()["x"] < card(page, "station_revenue").bounding_box()["x"]
    chart = built.call("graph", "--format", "mermaid").stdout
    assert all(text in chart for text in ('fct_trips<br>failed"]:::failed', 'dim_riders<br>skipped"]:::stale'))


def test_a_trace_says_where_it_stops(show):
    def table(name, origin=None, column="v"):
        facets = {"schema": {"fields": [{"name": column}]}}
        if origin:
            facets["columnLineage"] = {
                "fields": {"v": {"inputFields": [{"namespace": "db", "name": origin, "field": "v"}]}}
            }
        return {"namespace": "db", "name": name, "facets": facets}

    links = [("raw", "python", None), *((f"m{n - 1}" if n else "python", f"m{n}", True) for n in range(40))]
    links.append(("m0", "opaque", None))
    events = [
        content(to, inputs=[table(origin)], outputs=[table(to, traced and origin)]) for origin, to, traced in links
    ]
    page = show(events, address="#table=db/m0&column=v")
    notes = [card(page, name).locator(".note").inner_text() for name in ("python", "opaque", "m29")]
    assert notes == ["(not known)", "(perhaps any column)", "(goes on, not shown)"]
    page = show(events, "--around", "opaque", address="#table=db/m0&column=v")
    expect(card(page, "m0").locator(".note")).to_have_text("(goes on, not shown)")
    expect(show(events, address="#table=db/m0&column=gone").locator("#notice")).to_contain_text("m0 has no column gone")
    expect(show(events, address="#table=db/gone").locator("#notice")).to_contain_text("no table db/gone")


def contrast(element):
    def luminance(colour):
        channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
        linear = [c / 12.92 if c <= 0.03928 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True)) + 0.05

    style = element.evaluate(
        "e => (({color, backgroundColor, opacity}) => [color, backgroundColor, opacity])(getComputedStyle(e))"
    )
    dark, light = sorted(map(luminance, style[:2]))
    return light / dark * float(style[2])


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_shows_both_graph_and_panel_and_dimmed_cards_can_be_read(show, example, scheme):
    page = show(example.build.events)
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 390, "height": 844})
    card(page, "stations").click()
    expect(page.locator("#details h2")).to_be_in_viewport()
    expect(page.locator(".card.chosen")).to_be_in_viewport(ratio=1)
    assert [page.locator(name).bounding_box()["width"] for name in ("#viewport", "#details")] == [390, 390]
    assert contrast(page.locator(".card.dim").first) >= 4.5


def test_users_text_stays_text_and_a_failure_shows(show):
    text = "</script><img src=x onerror=alert(1)>$data<!--"
    facets = {
        "documentation": {"description": text},
        "schema": {"fields": [{"name": text, "type": text}]},
        "dbt_exposures": {"exposures": [{"name": "board", "url": "javascript:alert(1)"}]},
    }
    event = content(kind="FAIL", outputs=[{"namespace": text, "name": "table", "facets": facets}])
    event["job"]["facets"] = {"sql": {"query": text}}
    event["run"]["facets"] = {"errorMessage": {"message": text}}
    page = show([event])
    card(page, "failed").click()
    expect(page.locator("#details h2")).to_have_text("table")
    assert page.locator("#details").inner_text().count(text) == 6
    card(page, "board").click()
    expect(page.locator("#details h2")).to_have_text("board")
    expect(page.locator("img, a")).to_have_count(0)


def test_2000_models_show_a_neighbourhood(show):
    def table(number):
        return {"namespace": "db", "name": f"m{number}"}

    page = show([content(f"m{n}", inputs=[table(n // 2), table(n // 3)], outputs=[table(n)]) for n in range(1, 2000)])
    page.fill("#search", "m40")
    page.keyboard.press("Enter")
    expect(page.locator(".card.chosen b")).to_have_text("m40")
    expect(page.locator(".card")).to_have_count(30)
    assert {"m20", "m13", "m80", "m121"} < set(page.locator(".card b").all_inner_texts())
    expect(page.locator(".card.chosen")).to_be_in_viewport()
    page.fill("#search", "m1")
    expect(page.locator("#results button").first).to_have_text("m1table")
    page.get_by_text("50 of 1,111 shown").click()
    expect(page.locator("#results button")).to_have_count(201)
    page.fill("#search", "m0")
    page.keyboard.press("Enter")
    assert page.locator("#details h3").all_text_contents() == ["Children (2)"]


def test_the_header_names_the_project_and_a_column_shows_how_it_is_computed(show, example):
    page = show(example.build.events)
    expect(page.locator("#about")).to_have_text(re.compile(r"bike\w+ \u00b7 target dev \u00b7 latest run .*\d"))
    card(page, "stg_trips").click()
    expect(page.locator(".file")).to_have_text("models/staging/stg_trips.sql")
    card(page, "station_revenue").click()
    page.locator(".column").filter(has=page.get_by_text("revenue", exact=True)).click()
    expect(page.locator(".step").first).to_contain_text("station_revenue.revenue, in models/marts/station_revenue.sql")
    expect(page.locator(".step pre").first).to_contain_text(re.compile("sum", re.I))
    expect(page.locator(".end", has_text="app.trips.seconds")).to_contain_text("(source)")


@pytest.mark.parametrize(
    ("text", "label"),
    [("source:app.trips", "app.trips"), ("`fct_trips`", "fct_trips"), ("model.{project}.dim_riders", "dim_riders")],
)
def test_search_takes_names_as_dbt_writes_them(show, example, text, label):
    page = show(example.build.events)
    page.fill("#search", text.format(project=example.build.events[0]["run"]["facets"]["dbt_run"]["project_name"]))
    page.keyboard.press("Enter")
    expect(page.locator("#details h2")).to_have_text(label)


def test_a_drag_chooses_no_card_and_a_narrow_window_keeps_its_footer(show, example):
    page = show(example.build.events)
    page.set_viewport_size({"width": 600, "height": 800})
    card(page, "stg_trips").hover()
    box = card(page, "stg_trips").bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 - 30, box["y"] + box["height"] / 2, steps=5)
    page.mouse.up()
    expect(page.locator("#details")).to_be_hidden()
    card(page, "stg_trips").click()
    for part in ("#details h2", "#zoom-fit", "#caption"):
        expect(page.locator(part)).to_be_in_viewport()


def linked(name, **columns):
    """A table of another producer. Each column's origins are given as `table.column`."""
    fields = {
        column: {
            "inputFields": [
                dict(zip(("namespace", "name", "field"), ("db", *o.split(".")), strict=True)) for o in origins
            ]
        }
        for column, origins in columns.items()
    }
    facets = {"schema": {"fields": [{"name": column} for column in columns]}, "columnLineage": {"fields": fields}}
    parents = {origin.partition(".")[0] for origins in columns.values() for origin in origins}
    inputs = [{"namespace": "db", "name": parent} for parent in sorted(parents)]
    return content(name, inputs=inputs, outputs=[{"namespace": "db", "name": name, "facets": facets}])


def test_a_trace_goes_through_its_own_table_and_through_a_cycle(show):
    events = [
        linked("kept", now=["raw.v", "echo.v"], before=["kept.now"]),
        linked("echo", v=["kept.now"]),
        linked("report", v=["kept.before"], w=["echo.v"]),
    ]
    for start in ("raw", "echo"):
        page = show(events, address=f"#table=db/{start}&column=v")
        assert sorted(card(page, "report").locator(".row").all_inner_texts()) == ["v", "w"]
    expect(card(page, "raw").locator(".note")).to_have_text("(source)")


def test_final_sources_are_listed_however_far_away_they_are(show):
    events = [linked(f"m{n}", v=[f"m{n - 1}.v"]) for n in range(1, 70)]
    events += [linked("top", v=["m69.v", "fixed.v"]), linked("fixed", v=[], w=["m0.v"])]
    page = show(events, address="#table=db/top&column=v")
    expect(page.locator(".end")).to_have_text(["fixed.v (not known: no event gives its origin)", "m0.v (source)"])
    expect(page.locator(".note", has_text="(goes on, not shown)")).to_have_count(1)


def test_a_partial_run_does_not_look_complete(show, tmp_path):
    columns = (
        DocumentedColumn("spec", "How the Zeppelin is painted", tags=("pii",)),
        DocumentedColumn("spec.shade"),
    )
    models = {"fleet": "select {{'shade': colour}} as spec from raw.bikes", "paint": "select spec from {fleet}"}
    board = {"model.shop.fleet": (ManifestExposure("exposure.shop.board", "board", "dashboard"),)}
    events = Warehouse(tmp_path).build(models, only=["fleet"], more={"fleet": {"columns": columns}}, exposures=board)
    page = show([json.loads(encode_event(each)) for each in events])
    assert badges(page)["paint"] == "no recorded build"
    for text in ("spec.shade", "zeppelin"):
        page.fill("#search", text)
        page.keyboard.press("Enter")
        expect(page.locator(".column.chosen code").first).to_have_text("spec")
    expect(page.locator(".use").first).to_contain_text("paint")
    expect(page.locator("#details")).not_to_contain_text("Nothing uses it")
    page.fill("#search", "tag:pii")
    page.keyboard.press("Enter")
    expect(page.locator(".holder code")).to_have_text(["fleet.spec", "paint", "board"])
    page.locator(".holder", has_text="paint").click()
    page.goto(page.url + "&column=spec")
    expect(page.locator("#notice")).to_contain_text("The columns of paint are not known")


def test_a_pass_from_before_the_last_build_says_so(show, built):
    page = show(built.run("run", "-s", "fct_trips").events)
    assert badges(page)["fct_trips"] == "3 tests outdated"
    card(page, "fct_trips").click()
    expect(page.locator(".when").first).to_contain_text("before the table was last built")
    assert len(json.loads(built.call("health", "--json").stdout)["outdated_tests"]) == 3


def test_a_chosen_column_shows_its_sources_steps_and_uses_under_the_tables_name(show, example):
    page = show(example.build.events)
    page.set_viewport_size({"width": 1200, "height": 700})
    card(page, "stg_trips").click()
    page.locator(".column", has_text="minutes").click()
    expect(page.locator(".part")).to_have_text(["Final sources", "How it is computed", "Made from", "Uses"])
    for shown in ("#details h2", ".end", ".step", ".use"):
        expect(page.locator(shown).first).to_be_in_viewport()
    expect(page.locator(".step pre").first).to_contain_text("minutes = ")
    expect(page.locator("#about")).to_contain_text(re.compile(r"UTC|GMT|[A-Z]{2,3}T"))


def test_a_closed_cycle_is_marked(show):
    page = show([linked("a", v=["b.v"]), linked("b", v=["a.v"])], address="#table=db/a&column=v")
    expect(page.locator(".end")).to_contain_text("made only from one another")


def test_a_line_that_is_not_known_is_not_dashed(show):
    opaque = linked("opaque", v=["raw.v"])
    del opaque["outputs"][0]["facets"]["columnLineage"]
    page = show([linked("copy", v=["raw.v"]), opaque], address="#table=db/raw&column=v")
    expect(page.locator("path.unknown")).to_have_count(1)
    expect(page.locator("path.indirect")).to_have_count(0)


def test_escape_stays_in_the_same_part_of_a_large_graph(show):
    page = show([linked(f"m{n}", v=[f"m{n - 1}.v"]) for n in range(1, 90)], address="#table=db/m5")
    page.keyboard.press("Escape")
    expect(card(page, "m5")).to_be_in_viewport()


def test_what_has_not_run_and_what_was_left_behind(show, site):
    site.add_project(
        {
            "models/old.sql": "select 1 as id",
            "models/deep/kept.sql": "select 1 as id",
            "models/later.sql": "select 1 as id",
            "models/all.yml": """
                exposures:
                  - {name: board, label: Weekly takings, type: dashboard, owner: {name: a}, depends_on: [ref('later')]}
                models:
                  - name: kept
                    description: Each caf\u00e9 and its owner
                    columns: [{name: id, data_tests: [unique, not_null]}]
            """,
        }
    )
    assert site.run("build", "-s", "old", "kept", "--exclude", "unique_kept_id").code == 0
    (site.project / "models/old.sql").unlink()
    page = show(site.run("test", "-s", "not_null_kept_id").events)
    assert [badges(page)[name] for name in ("kept", "board")] == ["1 of 2 tests run", "no recorded build"]
    expect(card(page, "main.old")).to_contain_text("left behind")
    for text, found in {"owner cafe\u0301": "kept", "deep/kept.sql": "kept", "takings": "board"}.items():
        page.fill("#search", text)
        expect(page.locator("#results button").first).to_contain_text(found)
    card(page, "later").locator(".head").dispatch_event("click")
    page = show(site.run("run", "-s", "later").events, address="#" + page.url.partition("#")[2])
    expect(page.locator("#details h2")).to_have_text("later")


def test_the_page_lists_the_columns_that_impact_does(show, people, site):
    page = show(people.synced, address="#tag=pii")
    answer = json.loads(site.call("impact", "tag:pii", "--events", "events.json", "--format=json").stdout)
    unmasked = [f"{c['table']['node'].rpartition('.')[2]}.{c['column']}" for c in answer["columns"] if not c["masked"]]
    expect(page.locator(".holder code")).to_have_text(unmasked)
    assert len(unmasked) == 2


def test_the_header_has_the_time_of_a_run_that_could_not_parse(show, people):
    events = json.loads(json.dumps(people.troubled))
    max(events, key=lambda event: event["eventTime"])["eventTime"] = "2031-03-04T12:00:00Z"
    for event in events:
        event["eventTime"] = event["eventTime"].replace(
            event["eventTime"][:4], "2021" if "2031" in event["eventTime"] else "2020", 1
        )
    page = show(events)
    expect(page.locator("#about")).to_contain_text("2021")
    expect(page.locator("#errors summary")).to_contain_text("2021")
