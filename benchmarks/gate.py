"""The gate's verdicts, against what production's next build really does. Give seeds, or none for 208 edits.

Each edit is judged by `dbt-oci impact --compile --defer`, and then production's target is built with new source rows.
"""

import importlib
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import duckdb
import gate_project
from dbt.cli.main import dbtRunner

from dbt_oci_lineage.impact import types

EDITS = 208
Columns = dict[tuple[str, str], str]  # types, by table and column


def write(folder: Path, project: gate_project.Project) -> None:
    for name, text in project.files().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def query(folder: Path, sql: str) -> list[tuple[str, ...]]:
    with duckdb.connect(folder / "gate.duckdb") as database:
        return database.execute(sql).fetchall()


def columns(folder: Path) -> Columns:
    listing = "select table_name, column_name, data_type from information_schema.columns where table_schema = 'prod'"
    return {(table, column): kind for table, column, kind in query(folder, listing)}


def build(folder: Path) -> None:
    """In a fork, since importing dbt takes longer than this build."""
    os.chdir(folder)
    options = ["--target-path", "truth", "--log-level", "none", "--log-level-file", "none", "--no-write-json"]
    os._exit(0 if dbtRunner().invoke(["build", "-t", "prod", *options]).success else 1)


def what_broke(folder: Path, before: Columns) -> str | None:
    """The build, or the data of a table that was not edited."""
    query(folder, gate_project.NEW_ROWS)
    if not (child := os.fork()):
        build(folder)
    if os.waitpid(child, 0)[1]:
        return "the build fails"
    after = columns(folder)
    patterns = {"status": ".*(new|paid).*", "note": ".*(note|late).*"}
    odd = [f"{name}::text not similar to '{like}'" for name, like in patterns.items() if ("stacked", name) in after]
    try:
        if query(folder, f"from prod.stacked where {' or '.join(odd)}"):
            return "values land under other names"
    except duckdb.ConversionException:  # a view builds whatever its rows are
        return "a view can no longer be read"
    has_lost_amounts = query(folder, "from prod.sum_append_new_columns where total = 210")  # that of the old rows
    if has_lost_amounts or (("titles", "title") in after and query(folder, "from prod.titles where title is null")):
        return "a column that is read is null in new rows"
    old_files, files = gate_project.original().files(), folder.glob("[ms]*/*.sql")
    unedited = {path.stem for path in files if old_files.get(f"{path.parent.name}/{path.name}") == path.read_text()}
    for key, kind in before.items():
        if (
            key[0] in unedited
            and key in after
            and not (types.is_same(kind, after[key]) or types.widens(kind, after[key]))
        ):
            return "a reader's column changes its type"
    return None


def judge(production: Path, seed: int) -> tuple[int, str, str, str | None]:
    project, description = gate_project.edited(seed)
    folder = production.with_name(str(os.getpid()))  # the same each time, so that dbt parses only what has changed
    for name in ("models", "snapshots"):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "gate.duckdb.wal").unlink(missing_ok=True)
    shutil.copytree(production, folder, ignore=shutil.ignore_patterns("logs"), dirs_exist_ok=True)
    write(folder, project)
    command = "dbt-oci impact --baseline prod/openlineage.jsonl --compile --defer --state prod --format json"
    done = subprocess.run(command.split(), cwd=folder, stdout=subprocess.PIPE, check=True)
    found = json.loads(done.stdout)
    verdict = "fails" if found["breaking"] else "not compared" if found["not_compared"] else "passes"
    return seed, description, verdict, what_broke(folder, columns(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"DO_NOT_TRACK": "1", "DBT_OCI_STATE_DIR": f"{home}/state", "DBT_OCI_DRY_RUN": "true"}
        os.environ |= {"OPENLINEAGE_DBT_LOGGING": "WARNING", "PYTHONWARNINGS": "ignore"}
        for module in ("dbt.adapters.duckdb", "dbt.task.build"):
            importlib.import_module(module)
        write(production := Path(home, "project"), gate_project.original())
        query(production, gate_project.WAREHOUSE)
        for _ in range(2):  # so that the baseline has the SQL of an incremental run
            subprocess.run(
                ["dbt-oci", "build", "-t", "prod", "--target-path", "prod", "-q"], cwd=production, check=True
            )
        totals: Counter[tuple[bool, str]] = Counter()
        with multiprocessing.Pool(2) as pool:
            seeds = list(map(int, sys.argv[1:])) or range(EDITS)
            for seed, description, verdict, broke in pool.imap(partial(judge, production), seeds):
                totals[bool(broke), verdict] += 1
                if verdict != ("fails" if broke else "passes"):
                    print(
                        f"{seed}: {description}: the gate says {verdict!r}, and {broke or 'nothing breaks'}", flush=True
                    )
    for is_break, name in ((True, "Breaks"), (False, "Safe edits")):
        print(
            f"{name}: " + ", ".join(f"{totals[is_break, each]} {each}" for each in ("fails", "not compared", "passes"))
        )
