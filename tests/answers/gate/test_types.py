"""Every pair of common types in an incremental model: the gate's verdict, against what dbt then really does."""

import json
from itertools import permutations

import pytest
from support.postgres import Database, needs_postgres

TYPES = (
    "text",
    "varchar",
    "varchar(10)",
    "varchar(256)",
    "varchar(300)",
    "char(10)",
    "char(20)",
    "int",
    "bigint",
    "numeric",
    "numeric(9,2)",
)
CONFIG = "{{ config(materialized='incremental', on_schema_change='fail') }}"


@pytest.mark.slow
@needs_postgres
def test_under_on_schema_change_fail(site):
    pairs = list(permutations(TYPES, 2))

    def write(side):
        site.write(
            {f"models/m{n}.sql": f"{CONFIG} select cast('1' as {pair[side]}) as a" for n, pair in enumerate(pairs)}
        )

    def pair_of(unique_id):
        return pairs[int(unique_id.rpartition(".m")[2])]

    site.add_project({"profiles.yml": Database().profile()})
    write(0)
    assert site.run("run", "--target-path=prod", "--oci-dry-run", "--log-level-file=none").code == 0
    write(1)
    asked = site.run("impact", "-t", "ci", "--baseline=prod/openlineage.jsonl", "--compile", "--format=json")
    site.run("run", "--log-level-file=none", program="dbt")
    results = json.loads((site.project / "target/run_results.json").read_text())["results"]
    failed = {pair_of(each["unique_id"]) for each in results if each["status"] == "error"}
    said = {pair_of(each["table"]["node"]) for each in json.loads(asked.stdout)["changes"] if each["breaking"]}
    assert (sorted(said - failed), sorted(failed - said)) == ([], [])
    assert 0 < len(failed) < len(pairs)
