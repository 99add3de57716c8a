"""dbt 2.0's releases have no wheel, so these stand-ins are written from their source code."""

import json
import signal

import pytest
from support.site import wait_until

from dbt_oci_lineage.dbt.runner.executable import installed_version, is_v2

LAUNCHER = "#!/usr/bin/python\nfrom dbt.cli.main import cli\ncli()\n"
V1_MAIN, V2_MAIN = "import click\n", "from dbt._core import run_cli\n"
FRESHNESS = "#!/bin/sh\ncp checked.json target/freshness.json\nexit 1\n"
SLOW_COMPILE = """#!/bin/sh
case "$*" in *--help*) echo --write-catalog; exit;; esac
touch started
exec sleep 60
"""


@pytest.mark.parametrize(
    ("main", "packages", "version"),
    [
        (V1_MAIN, ["dbt_core-1.11.2", "dbt_duckdb-1.10.0"], "1.11.2"),
        (V2_MAIN, ["dbt-2.0.8"], "2.0.8"),
        (V2_MAIN, ["dbt_oss-2.0.8", "dbt_common-1.30.0"], "2.0.8"),
        (V2_MAIN, ["dbt_core-1.11.2", "dbt-2.0.8"], "2.0.8"),
        (V1_MAIN, ["dbt_core-1.11.2", "dbt-1.0.0.40.5"], "1.11.2"),  # dbt Cloud's CLI has that name too
    ],
)
def test_the_generation_and_version_come_from_the_installed_files(tmp_path, main, packages, version):
    dbt, site_packages = tmp_path / "bin" / "dbt", tmp_path / "lib" / "python3.12" / "site-packages"
    for folder in (dbt.parent, site_packages / "dbt" / "cli", *(site_packages / f"{p}.dist-info" for p in packages)):
        folder.mkdir(parents=True)
    (site_packages / "dbt" / "cli" / "main.py").write_text(main)
    dbt.write_text(LAUNCHER)
    dbt.chmod(0o755)
    assert is_v2(str(dbt)) == (main == V2_MAIN)
    assert installed_version(dbt) == version


@pytest.mark.xdist_group("example")
def test_freshness_gives_verdicts_on_sources_and_models(built):
    manifest = json.loads((built.project / "target" / "manifest.json").read_text())
    source, model = next(iter(manifest["sources"])), "model.bike_share.fct_trips"
    manifest["nodes"][model]["config"]["freshness"] = {"error_after": {"count": 1, "period": "day"}}
    schema = "https://schemas.getdbt.com/dbt/freshness/v0.json"
    rows = [
        {"unique_id": source, "status": "Pass", "max_loaded_at_time_ago_in_s": 60.0, "timing": []},
        {"unique_id": model, "status": "Error", "max_loaded_at_time_ago_in_s": 172800.0, "timing": []},
    ]
    metadata = {key: manifest["metadata"][key] for key in ("dbt_version", "invocation_id")}
    checked = {"metadata": metadata | {"dbt_schema_version": schema}, "results": rows}
    built.write({"checked.json": json.dumps(checked), "target/manifest.json": json.dumps(manifest), "dbt2": FRESHNESS})
    run = built.run("freshness", "--oci-dbt", built.project / "dbt2")
    assert run.code == 1
    closing = {e["job"]["name"].rpartition(".bike_share.")[2]: e["eventType"] for e in run.events}
    assert closing["fct_trips.freshness"] == "FAIL"
    assert closing[f"{source.split('.', 2)[2]}.freshness"] == "COMPLETE"
    health = json.loads(built.call("health", "--json").stdout)
    assert {each["node"]: each["state"] for each in health["tables"]}[model] == "late"


@pytest.mark.parametrize("command", [["sync"], ["impact", "--baseline", "old.jsonl", "--compile"]], ids=lambda c: c[0])
def test_sigterm_during_a_compile_exits_143(site, command):
    site.add_project({"dbt2": SLOW_COMPILE, "old.jsonl": ""})
    process = site.start(*command, "--oci-dbt", site.project / "dbt2")
    wait_until(lambda: (site.project / "started").exists() or process.poll() is not None)
    process.send_signal(signal.SIGTERM)
    run = site.finish(process)
    assert run.code == 143, run.stderr
    assert run.received == []
