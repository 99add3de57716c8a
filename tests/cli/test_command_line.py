"""What reaches dbt, and what does not."""

import json
import os
import pty
import re
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.events import content

from dbt_oci_lineage import __version__
from dbt_oci_lineage.cli.names import OWN_COMMANDS
from dbt_oci_lineage.dbt.command import LINEAGE_COMMANDS, parse

words = st.text(min_size=1).filter(lambda word: not word.startswith("-"))
values = st.text() | st.sampled_from(["run", "--oci-live", "-t"])
dbt_flags = st.one_of(
    st.tuples(st.sampled_from(["--debug", "-q", "--no-use-colors", "--fail-fast"])),
    st.tuples(st.sampled_from(["--log-format", "--vars", "--profiles-dir", "--target", "-s"]), values),
    values.map(lambda value: (f"--target={value}",)),
)
our_flags = st.sampled_from(
    [
        ("--oci-live",),
        ("--oci-timeout", "5"),
        ("--oci-namespace=a=b",),
        ("--oci-no-strict",),
        ("--consume-structured-logs",),
    ]
)
flags = st.lists(dbt_flags | our_flags, max_size=5)


@given(flags, st.sampled_from([*LINEAGE_COMMANDS, "ls", "compile"]), flags)
def test_dbt_gets_its_own_arguments_unchanged_and_none_of_ours(before, name, after):
    groups = [*before, tuple(name.split()), *after]
    command = parse([word for group in groups for word in group])
    assert command.name == name
    assert command.args == tuple(
        w for group in groups if not group[0].startswith(("--oci", "--consume")) for w in group
    )
    targets = [g[-1].removeprefix("--target=") if len(g) == 1 else g[1] for g in groups if g[0].startswith("--target")]
    assert command.option("--target", "-t") == (targets[-1] if targets else None)


@given(st.lists(st.text() | st.sampled_from(["--oci-", "--oci-timeout", "--oci-no-", "--target", "source"])))
def test_any_arguments_can_be_parsed(argv):
    args, remaining = parse(argv).args, iter(argv)
    assert all(arg in remaining for arg in args)
    # Only a flag of ours, and the word after it, may be taken.
    taken = {place + step for place, arg in enumerate(argv) if arg.startswith("--oci-") for step in (0, 1)}
    kept = iter(args)
    assert all(arg in kept for place, arg in enumerate(argv) if place not in taken)


@pytest.fixture
def echo(site):
    """A dbt that prints its arguments and its input, and fails."""
    script = "import json, sys; print(json.dumps([*sys.argv[1:], sys.stdin.read()])); sys.exit(7)"
    site.add_project({"echo": f"#!{sys.executable}\n{script}"})
    site.write({"dbt_oci.yml": "dbt: ./echo"})
    return site


@pytest.mark.parametrize("name", ["ls", "run", "a-future-command"])
def test_dbt_keeps_its_arguments_streams_and_exit_code(echo, name):
    run = echo.run("--debug", name, "--oci-strict", "-s", "a b", "$HOME", stdin=b"typed")
    assert run.code == 7
    assert json.loads(run.stdout) == ["--debug", name, "-s", "a b", "$HOME", "typed"]


def test_the_configured_dbt_runs_beside_an_openlineage_variable(echo):
    assert echo.run("ls", env={"OPENLINEAGE__TRANSPORT__TYPE": "console"}).code == 7


def test_dbt_runs_even_if_looking_for_the_project_breaks(echo):
    assert echo.run("ls", "--oci-dbt=./echo", "--project-dir", "x" * 5000).code == 7


def test_a_command_that_builds_nothing_imports_nothing_heavy(echo):
    echo.write({"dbt_oci.yml": "strict: true"})
    run = echo.run("ls", "--oci-dbt=./echo", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "dbt_oci_lineage.cli.entry" in imported
    assert not imported & {"click", "oci", "openlineage", "sqlglot", "jinja2", "msgspec", "yaml"}


def test_plain_dbt_pays_for_one_empty_module():
    code = "import sys; before = set(sys.modules); import dbt_oci_lineage; print(set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'dbt_oci_lineage'}\n"


def test_openlineage_disabled_leaves_dbt_alone(echo):
    run = echo.run("run", env={"OPENLINEAGE_DISABLED": "True"})
    assert run.code == 7
    assert run.stderr == ""
    assert run.events == []


def test_a_missing_dbt_gets_one_line(site):
    run = site.run("run", "--oci-dbt", "no-such-dbt")
    assert run.code == 2
    assert (
        run.stderr == "dbt-oci: no-such-dbt is not an executable. Fix `dbt` in dbt_oci.yml, DBT_OCI_DBT or --oci-dbt.\n"
    )


def test_help_groups_every_command_by_its_purpose(site):
    groups = site.call("--help").stdout.partition("Show this message and exit.\n\n")[2].split("\n\n")
    listed = {group.split(":")[0]: re.findall(r"^  (\S+)", group, re.M) for group in groups}
    assert list(listed) == ["Run dbt, and deliver its lineage", "Ask", "Publish", "Set up"]
    assert listed["Ask"] == ["health", "changes", "impact", "graph"]
    assert sorted(listed["Ask"] + listed["Publish"] + listed["Set up"]) == sorted(OWN_COMMANDS)


@pytest.mark.parametrize("name", sorted(OWN_COMMANDS))
def test_the_list_of_commands_says_what_each_ones_help_says(site, name):
    summary = re.search(rf"^  {name} +(.+)", site.call("--help").stdout, re.M)[1]
    assert f"\n\n  {summary}\n" in site.call(name, "--help").stdout


def test_help_and_version(echo):
    assert all(name in echo.run("--help").stdout for name in ("send-events", "outbox", "snapshot"))
    dbts, ours = echo.run("run", "--help").stdout.split("\n", 1)
    assert json.loads(dbts) == ["run", "--help", ""]
    assert "--oci-catalog-id VALUE" in ours
    assert echo.run("--version").stdout == f"dbt-oci {__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offer"), [("out", "outbox"), ("run --oci-san", "--oci-sandbox"), ("outbox fl", "flush")]
)
def test_the_shell_completes(site, typed, offer):
    env = {"_DBT_OCI_COMPLETE": "bash_complete", "COMP_WORDS": f"dbt-oci {typed}", "COMP_CWORD": len(typed.split())}
    assert site.run(env=env).stdout == f"plain,{offer}\n"


def test_a_terminal_gets_a_progress_bar_when_sending_takes_time(site):
    site.catalog.script = lambda *_: time.sleep(1)
    site.write({"events.json": json.dumps([content("a", 1), content("a", 2)])})
    ours, theirs = pty.openpty()
    env = os.environ | site.env | {"TERM": "xterm"}
    subprocess.run(["dbt-oci", "publish", "events.json"], cwd=site.project, env=env, stderr=theirs, check=True)
    assert b"sending lineage" in os.read(ours, 100_000)


@pytest.mark.parametrize(
    "transports",
    [[{"type": "dbt_oci_lineage.OciTransport"}], "dbt_oci_lineage.OciTransport", {"dbt_oci_lineage": 1}, 7],
)
def test_no_openlineage_configuration_stops_dbt(echo, transports):
    config = {"transport": {"type": "composite", "transports": transports, "name": "dbt_oci_lineage"}}
    echo.write({"openlineage.yml": json.dumps(config)})
    assert echo.run("run", "--oci-dbt=./echo", env={"OPENLINEAGE_URL": echo.catalog.url}).code == 7
