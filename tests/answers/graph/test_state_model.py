"""Random days of a small project, against a plain model of the truth. Every format must show the same states."""

import csv
import io
import json
import random
import re
from dataclasses import dataclass, field
from itertools import count

import pytest
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage.dbt.model import DocumentedColumn, Node, Outcome, Relation

# The models are named as their jobs' names end, and each tested one has two tests of the same name.
PARENTS = {"test": ["raw"], "hook": ["test"], "seed": ["hook"], "freshness": ["test"], "snapshot": []}
TESTS = {name: [f"test.shop.is_set.{name}{number}" for number in (1, 2)] for name in ("test", "hook")}
STEPS = ("build", "build", "build", "run", "run", "test", "source freshness", "run --empty", "parse error")


def ancestors(name):
    return [above for parent in PARENTS.get(name, ()) for above in (parent, *ancestors(parent))]


def project():
    nodes = {"raw": node("raw", kind="source", has_freshness=True, columns=(DocumentedColumn("id", tags=("pii",)),))}
    for name, parents in PARENTS.items():
        nodes[name] = node(name, *map(nodes.get, parents), config={"materialized": "table"})
    for name, tests in TESTS.items():
        model, relation = nodes[name].unique_id, Relation("db", "audit", "is_set")
        for test in tests:
            nodes[test] = Node(unique_id=test, name="is_set", relation=relation, parents=(model,), tested_node=model)
    return nodes


@dataclass
class Truth:
    """What has happened in one target."""

    problem: dict = field(default_factory=dict)  # failed, skipped or late, by table
    failing: dict = field(default_factory=dict)  # the table of each failing test
    built_at: dict = field(default_factory=dict)
    fixed_at: dict = field(default_factory=dict)
    cannot_parse: bool = False
    clock: count = field(default_factory=count)

    def succeed(self, name):
        self.built_at[name] = now = next(self.clock)
        if self.problem.pop(name, None):
            self.fixed_at[name] = now

    def skip(self, name):
        self.problem.setdefault(name, "skipped")

    def is_stale(self, name):
        is_behind = any(self.fixed_at.get(above, -1) > self.built_at.get(name, -1) for above in ancestors(name))
        return is_behind or any(parent in self.problem or self.is_stale(parent) for parent in PARENTS.get(name, ()))

    def states(self):
        stale = {name: "stale" for name in PARENTS if self.is_stale(name)}
        return stale | dict.fromkeys(self.failing.values(), "failing") | self.problem


def results_of(step, nodes, truth, chance):
    """Do what dbt would, and note it in the truth."""
    if step == "source freshness":
        if chance.random() < 0.4:
            truth.problem["raw"] = "late"
            return [result(nodes["raw"], "error", Outcome.FAIL, age_seconds=99_999)]
        truth.succeed("raw")
        return [result(nodes["raw"], "pass", age_seconds=1)]
    results, held_back = [], set()
    for name in [name for name in PARENTS if chance.random() < 0.7] or ["test"]:
        is_skipped = not held_back.isdisjoint(ancestors(name))
        if step == "run --empty":
            results.append(result(nodes[name]))
            truth.built_at.pop(name, None)  # its rows are gone
        elif step != "test" and is_skipped:
            results.append(result(nodes[name], "skipped", None))
            truth.skip(name)
        elif step != "test" and chance.random() < 0.2:
            results.append(result(nodes[name], "error", Outcome.FAIL, message="It broke."))
            truth.problem[name] = "failed"
            held_back.add(name)
        elif step != "test":
            results.append(result(nodes[name]))
            truth.succeed(name)
        is_built = not (is_skipped or name in held_back)
        for test in TESTS.get(name, ()) if step in ("build", "test") else ():
            if step == "build" and not is_built:
                results.append(result(nodes[test], "skipped", None))
            elif step == "test" and chance.random() < 0.4:  # it was not selected
                continue
            elif chance.random() < 0.25:
                results.append(result(nodes[test], "fail", Outcome.FAIL, failures=2))
                truth.failing[test] = name
                held_back.add(name)
            else:
                results.append(result(nodes[test], "pass", failures=0))
                truth.failing.pop(test, None)
    return results


def short(unique_id):
    return unique_id.rpartition(".")[2]


def of_page(site):
    page = site.call("graph", "-o", "-").stdout
    data = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page, re.S)[1])
    return {short(data["tables"][int(id)]["node"]): problem["state"] for id, problem in data["problems"].items()}


def of_mermaid(site):
    marks = re.findall(r'\["(?:\w+\.)*(\w+)<br>([a-z ]+)"\]:::', site.call("graph", "--format", "mermaid").stdout)
    return {name: "failing" if words == "test failed" else words for name, words in marks}


def of_csv(site):
    rows = csv.DictReader(io.StringIO(site.call("graph", "--format", "csv").stdout))
    return {short(row["node"]): row["state"] for row in rows if row["state"] not in ("healthy", "not known")}


def tagged_by_csv(site):
    rows = csv.DictReader(io.StringIO(site.call("graph", "--format", "csv").stdout))
    return {row["node"] for row in rows if "pii" in row["tags"] + row["inherited_tags"]}


def tagged_by_impact(site):
    answer = json.loads(site.call("impact", "tag:pii", "--format=json").stdout)
    return {each["table"]["node"] for each in answer["columns"]}


@pytest.mark.parametrize("seed", range(10))
def test_every_format_shows_what_has_happened(site, seed):
    chance, nodes, truths, history = random.Random(seed), project(), {"dev": Truth(), "ci": Truth()}, ""
    site.add_project({})
    settings = site.settings(catalog_id=None, data_asset_key=None)
    for _ in range(14):
        target, step = chance.choice(("dev", "dev", "ci")), chance.choice(STEPS)
        truth = truths[target]
        about = {"target": target, "settings": settings, "command": step.removesuffix(" --empty")}
        if step == "parse error" and truth.built_at:
            run(site, [], error="A ref names no model.", **about | {"command": "build"})
            truth.cannot_parse, results = True, []
        elif step != "parse error" and (results := results_of(step, nodes, truth, chance)):
            error = "dbt exited with code 1" if any(each.outcome is Outcome.FAIL for each in results) else None
            run(site, list(nodes.values()), results, error=error, reads_all_rows=step != "run --empty", **about)
            truth.cannot_parse &= step not in ("build", "run")
        else:
            continue
        history += f"\n{target} {step}: " + ", ".join(f"{short(each.unique_id)} {each.status}" for each in results)
        health = json.loads(site.call("health", "--json").stdout)
        states = {short(table["node"]): table["state"] for table in health["tables"]}
        assert states == truth.states(), history
        assert bool(health["errors"]) == truth.cannot_parse, history
        assert of_page(site) == of_mermaid(site) == of_csv(site) == states, history
        assert tagged_by_csv(site) == tagged_by_impact(site) >= {nodes["raw"].unique_id}, history
