"""Compare the events of a build on DuckDB with the warehouse itself, and with sqlglot's own lineage.

python benchmarks/accuracy.py target/openlineage.jsonl warehouse.duckdb
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import duckdb
from sqlglot import exp
from sqlglot.lineage import lineage

Truth = dict[str, list[tuple[str, str]]]


def warehouse_columns(path: str) -> Truth:
    truth = defaultdict(list)
    with duckdb.connect(path, read_only=True) as database:
        for table, column, kind in database.sql(
            "select concat_ws('.', table_catalog, table_schema, table_name), column_name, data_type"
            " from information_schema.columns order by ordinal_position"
        ).fetchall():
            truth[table].append((column, kind))
    return truth


def sqlglot_origins(event: dict[str, Any], truth: Truth) -> dict[str, set[tuple[str, str]]]:
    schema: dict[str, Any] = defaultdict(lambda: defaultdict(dict))
    for dataset in event["inputs"]:
        database, space, name = dataset["name"].split(".")
        schema[database][space][name] = {column: "unknown" for column, _ in truth[dataset["name"]]}
    sql = event["job"]["facets"]["sql"]["query"]
    return {
        column.lower(): {
            (
                ".".join(part.name for part in node.expression.parts).lower(),
                node.name.rpartition(".")[2].strip('"').lower(),
            )
            for node in root.walk()
            if isinstance(node.expression, exp.Table)
        }
        for column, root in lineage(None, sql, schema, dialect="duckdb", trim_selects=False, copy=False).items()
    }


def count(events: list[dict[str, Any]], truth: Truth) -> Counter[str]:
    counts: Counter[str] = Counter()
    real = {(table, column) for table, columns in truth.items() for column, _ in columns}
    for event in (event for event in events if event["eventType"] == "COMPLETE" and event["outputs"]):
        output = event["outputs"][0]
        for dataset in (output, *event["inputs"]):
            fields = [(f["name"], f.get("type")) for f in dataset["facets"].get("schema", {}).get("fields", [])]
            counts["schemas"] += 1
            counts["schemas with the warehouse's names"] += [f[0] for f in fields] == [
                c[0] for c in truth[dataset["name"]]
            ]
            counts["schemas with its names and types"] += fields == truth[dataset["name"]]
        if event["job"]["facets"]["jobType"]["jobType"] != "MODEL":
            continue
        facet = output["facets"].get("columnLineage", {})
        ours = {column: found["inputFields"] for column, found in facet.get("fields", {}).items()}
        origins = [origin for inputs in (*ours.values(), facet.get("dataset", [])) for origin in inputs]
        counts["origins"] += len(origins)
        counts["origins that exist"] += sum((origin["name"], origin["field"]) in real for origin in origins)
        theirs = sqlglot_origins(event, truth)
        for column, _ in truth[output["name"]]:
            found = {(origin["name"].lower(), origin["field"].lower()) for origin in ours.get(column, [])}
            counts["model columns"] += 1
            counts["model columns with an origin"] += bool(found)
            counts["model columns that agree with sqlglot.lineage"] += found == theirs.get(column.lower())
            if found != theirs.get(column.lower()):
                print(
                    f"{output['name']}.{column} differs by {found ^ theirs.get(column.lower(), set())}", file=sys.stderr
                )
    return counts


if __name__ == "__main__":
    lines = Path(sys.argv[1]).read_text().splitlines()
    for what, number in count(list(map(json.loads, lines)), warehouse_columns(sys.argv[2])).items():
        print(f"{number:8,}  {what}")
