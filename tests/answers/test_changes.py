"""`changes`, and what a run and `health` say of a source that has changed."""

import json
import random
from datetime import datetime, timezone

import pytest
from msgspec.structs import replace
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage.dbt.model import DocumentedColumn, Outcome, Relation

RAW = node("raw", kind="source")


class Shop:
    """One source, and models that select from it."""

    def __init__(self, site):
        self.site, self.source, self.models = (
            site,
            ["id", "price"],
            {"fleet": {"id": "id"}, "worth": {"total": "price"}},
        )
        self.aliases = {}
        site.add_project({})

    def run(self, fails=(), **more):
        nodes, results, columns = [RAW], [], {"raw": self.source}
        for name, made in self.models.items():
            sql = f'select {", ".join(f"{how} as {column}" for column, how in made.items())} from "db"."main"."raw"'
            alias = self.aliases.get(name, name)
            nodes.append(model := replace(node(name, RAW, checksum=sql), relation=Relation("db", "main", alias)))
            ending = ("error", Outcome.FAIL) if name in fails else ()
            results.append(result(model, *ending, code=sql))
            columns[alias] = list(made)
        report, _ = run(self.site, nodes, results, columns, started_at=datetime.now(timezone.utc), **more)
        return report

    def answer(self, since, *more):
        asked = self.site.call("changes", "--since", since, "--format", "json", *more)
        assert asked.code == 0, asked.stderr
        return json.loads(asked.stdout)

    def changes(self, since, *more):
        listed = self.answer(since, *more)["changes"]
        return [(each["table"]["node"].rpartition(".")[2], each["column"], each["change"]) for each in listed]


def now():
    return datetime.now(timezone.utc).isoformat()


@pytest.fixture
def shop(site):
    site.env["DBT_OCI_SHARED_STATE"] = str(site.root / "shared")
    return Shop(site)


def objects(shop):
    """Oldest first."""
    return sorted((shop.site.root / "shared").glob("log/*/*.json.gz"), reverse=True)


def edit(shop, chance, number):
    """Make one change or none, and return what it was."""
    name = chance.choice(sorted(shop.models))
    made = shop.models[name]
    match chance.choice(["source", "column", "expression", "new", "removed", "moved", "nothing", "nothing"]):
        case "source":
            has_it = "extra" in shop.source
            shop.source = ["id", "price"] if has_it else ["id", "price", "extra"]
            return [("raw", "extra", "dropped" if has_it else "added")]
        case "column" if made.pop("more", None):
            return [(name, "more", "dropped")]
        case "column":
            made["more"] = "1"
            return [(name, "more", "added")]
        case "expression":
            column = next(iter(made))
            made[column] = "id" if made[column] != "id" else "id + 1"
            return [(name, column, "changed")]
        case "new":
            shop.models[f"m{number}"] = {"id": "id"}
            return [(f"m{number}", None, "new")]
        case "removed" if len(shop.models) > 1:
            del shop.models[name]
            return [(name, None, "removed")]
        case "moved":
            shop.aliases[name] = f"{name}_{number}"
            return [(name, None, "moved")]
    return []


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_are_listed_from_any_time_with_or_without_marks(shop, seed):
    chance, times, truth = random.Random(seed), [], []
    shop.run()
    for number in range(14):
        times.append(now())
        truth.append(edit(shop, chance, number))
        shop.run()
    for _ in range(2):
        for start in (0, 5, 11):
            assert shop.changes(times[start]) == [change for step in truth[start:] for change in step]
        assert shop.changes(times[2], "--as-of", times[9]) == [change for step in truth[2:9] for change in step]
        for path in objects(shop):  # as release 0.1.0 names them
            stem, mark, rest = path.name.partition("_")
            path.rename(path.with_name(f"{stem}.{rest.partition('.')[2]}" if mark else stem))


def test_a_name_keeps_what_is_upstream_and_an_undone_change_is_listed_twice(shop):
    shop.run()
    shop.source, shop.models["worth"] = ["id", "price", "vat"], {"total": "price * 2"}
    shop.run()
    shop.models["worth"] = {"total": "price"}
    shop.run()
    added, changed = ("raw", "vat", "added"), ("worth", "total", "changed")
    assert shop.changes("1h") == [added, changed, changed]
    assert shop.changes("1h", "fleet") == [added]
    text = shop.site.call("changes", "--since", "7d").stdout
    assert text.startswith("3 changes since ")
    assert "UTC, shop:\n  raw.vat added (INT)\n  worth.total has a new expression\n" in text
    assert "Shared state had not been started" in text


def test_unchanged_runs_are_not_read(site, bucket):
    shop = Shop(site)
    for _ in range(20):
        shop.run()
    bucket.requests.clear()
    assert shop.changes("1d") == []
    assert len(bucket.requests) <= 6


def test_a_forgotten_project_is_not_listed(shop):
    start = now()
    shop.run(project_name="old"), shop.run()
    shop.models["fleet"]["price"] = "price"
    shop.run(project_name="old")
    assert shop.changes(start) == [("fleet", "price", "added")]
    assert shop.site.call("shared-state", "forget", "old").code == 0
    assert shop.changes(start) == []


def test_times_that_are_pruned_or_lost_are_named(shop):
    start = now()
    for _ in range(3):
        shop.run()
    pruned = now()
    assert shop.site.call("shared-state", "prune", "--before", pruned).code == 0
    shop.source = ["id", "price", "vat"]
    shop.run()
    lost = objects(shop)[-2]
    shop.run()
    (gap,) = shop.answer(start)["not_covered"]
    assert (gap["from"], gap["to"][:19]) == (start, pruned[:19])
    assert shop.changes(start) == [("raw", "vat", "added")]
    lost.unlink()
    assert [gap["cause"] for gap in shop.answer(start)["not_covered"]][1:] == ["Objects have been deleted"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--since", "yesterday"], "An age, such as"),
        (["--since", "2999-01-01"], "Give an earlier time"),
        (["--since", "1d", "--target", "ci"], "no lineage of target ci"),
        (["--since", "1d", "flete"], "Did you mean fleet?"),
    ],
)
def test_bad_questions(shop, arguments, message):
    shop.run()
    asked = shop.site.call("changes", *arguments)
    assert (asked.code, message in asked.stderr) == (2, True), asked.stderr


def test_it_says_that_it_needs_shared_state(site):
    Shop(site).run()
    asked = site.call("changes", "--since", "1d")
    assert asked.code == 2
    assert "this target has none" in asked.stderr


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_run_and_health_name_a_changed_source(site, request, is_shared):
    shop = request.getfixturevalue("shop") if is_shared else Shop(site)

    def causes():
        tables = json.loads(site.call("health", "--json").stdout)["tables"]
        return [(each["column"], each["change"]) for table in tables for each in table["source_changes"]]

    assert shop.run().changed_sources == ()
    shop.source = ["id", "price", "vat"]
    shop.run()
    shop.source = ["id", "vat"]
    (source,) = shop.run(fails=["worth"]).changed_sources
    assert (source.name, [each.text for each in source.columns], source.readers) == ("raw", ["price dropped (INT)"], 2)
    assert shop.run(fails=["worth"]).changed_sources == ()
    assert causes() == [("price", "dropped")]
    assert "    raw.price dropped (INT), noticed just now" in site.call("health").stdout
    shop.run()
    shop.run(fails=["worth"])
    assert causes() == []

    del shop.models["worth"]
    assert [shop.run().deleted_models for _ in range(2)] == [("worth",), ()]


def test_a_tag_says_what_it_no_longer_covers(site):
    def tagged(*names):
        return tuple(DocumentedColumn(name, tags=("pii",)) for name in names)

    site.add_project({})
    people, copy = node("people", RAW, columns=tagged("email", "phone")), node("copy", RAW)
    results = [
        result(people, code='select email, mobile from "db"."main"."raw"'),
        result(copy, code='select email as contact, md5(email) as hashed from "db"."main"."raw"'),
    ]
    columns = {"raw": ["email", "mobile"], "people": ["email", "mobile"], "copy": ["contact", "hashed"]}
    run(site, [RAW, people, copy], results, columns)
    answer = json.loads(site.call("impact", "tag:pii", "--format", "json").stdout)
    lost, same = ([(each["table"]["name"], each["column"]) for each in answer[key]] for key in ("lost", "same_values"))
    assert (lost, same) == ([("db.main.people", "phone")], [("db.main.copy", "contact")])


def test_a_renamed_model_is_no_new_expression_in_its_reader(shop):
    def run_with(name):
        parent, made = node(name, RAW, checksum="same"), 'select price from "db"."main"."raw"'
        reader = node("twice", parent, checksum=name)
        results = [result(parent, code=made), result(reader, code=f'select price * 2 as n from "db"."main"."{name}"')]
        columns = {"raw": shop.source, name: ["price"], "twice": ["n"]}
        run(shop.site, [RAW, parent, reader], results, columns, started_at=datetime.now(timezone.utc))

    run_with("fleet")
    since = now()
    run_with("stock")
    assert sorted(shop.changes(since)) == [("fleet", None, "removed"), ("stock", None, "new")]
