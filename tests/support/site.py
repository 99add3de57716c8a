"""A user's machine in a temporary folder: a home, a dbt project, and a sandbox for a catalog."""

import contextlib
import io
import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import duckdb
from cryptography.hazmat.primitives.asymmetric import rsa

from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_ID, DATA_ASSET_KEY, IDENTITY
from dbt_oci_lineage.cli import entry, messages
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.settings.layers import resolve
from support import warm_dbt
from support.catalog import ScriptedCatalog

REPOSITORY = Path(__file__).parents[2]
LOOPBACK = Path(__file__).with_name("loopback")
PROFILE = """
shop:
  target: dev
  outputs:
    dev: {type: duckdb, path: shop.duckdb, threads: 1}
    ci: {type: duckdb, path: shop.duckdb, threads: 1, schema: ci}
"""


_new_key = cache(rsa.generate_private_key)


def key(bits=1024):
    """Each sign-in checks its key, which is slow for a longer one."""
    return _new_key(65537, bits)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def _set_signals(sigint):
    """A shell's background job ignores SIGINT, and nohup ignores SIGHUP. So would their children."""
    signal.signal(signal.SIGINT, sigint)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@contextlib.contextmanager
def _own_messages():
    """A command sets up logging for its whole process, and says each warning once."""
    with mock.patch.object(messages, "_HANDLER", messages._LogHandler()) as handler:
        yield
    messages._choices.clear()
    for name in ("dbt_oci_lineage", "openlineage.client.transport"):
        logging.getLogger(name).removeHandler(handler)
        logging.getLogger(name).setLevel(logging.NOTSET)


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str
    events: list  # all of openlineage.jsonl
    received: list  # by the catalog, during this command


class Site:
    def __init__(self, root):
        self.root = root
        self.project = root / "my project"
        self.project.mkdir()
        self.events_file = self.project / "target" / "openlineage.jsonl"
        self.catalog = ScriptedCatalog(key())
        self.config_file = root / "home" / ".oci" / "config"
        self.key_file = self.config_file.with_name("key.pem")
        self.config_file.parent.mkdir(parents=True)
        self.key_file.write_text(self.catalog.pem)
        profile = IDENTITY | {"key_file": self.key_file}
        self.config_file.write_text("[DEFAULT]\n" + "".join(f"{name}={value}\n" for name, value in profile.items()))
        self.env = {
            "HOME": str(root / "home"),
            "DBT_OCI_CATALOG_ID": CATALOG_ID,
            "DBT_OCI_DATA_ASSET_KEY": DATA_ASSET_KEY,
            "DBT_OCI_ENDPOINT": self.catalog.url,
            "DBT_OCI_CONFIG_FILE": str(self.config_file),
            "DBT_OCI_STATE_DIR": str(root / "state"),
        }
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            if process.returncode is None:
                self.kill(process)
        self.catalog.shutdown()
        self.catalog.server_close()

    @property
    def received(self):
        return list(self.catalog.imported.values())

    def settings(self, **changes):
        variables = {name: value for name, value in self.env.items() if name.startswith("DBT_OCI_")}
        return resolve(changes, transports=[variables])

    def dbt_project(self, **changes):
        """As a command that is run in the project's folder would find it."""
        variables = {name: value for name, value in self.env.items() if name.startswith("DBT_OCI_")}
        return Project(DbtCommand((f"--project-dir={self.project}",), flags=changes | variables))

    def forget(self):
        """As a new container has: no `state_dir` and no `target/`."""
        shutil.rmtree(self.root / "state", ignore_errors=True)
        shutil.rmtree(self.events_file.parent, ignore_errors=True)
        return self

    def write(self, files):
        for name, text in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(textwrap.dedent(text), encoding="utf-8")
            if text.startswith("#!"):
                (self.project / name).chmod(0o755)

    def add_project(self, files):
        self.write({"dbt_project.yml": "name: shop\nprofile: shop\n", "profiles.yml": PROFILE} | files)

    def add_example(self):
        leftovers = shutil.ignore_patterns("target", "logs", "*.duckdb", ".user.yml")
        shutil.copytree(REPOSITORY / "example_project", self.project, ignore=leftovers, dirs_exist_ok=True)
        if os.getenv("TEST_DBT"):  # before 1.10, a test's arguments stood directly under its name
            for path in self.project.glob("models/**/*.yml"):
                path.write_text(re.sub(r"\s+arguments: \{", " {", path.read_text()))

    def copy(self, other):
        shutil.copytree(other.project, self.project, dirs_exist_ok=True)
        # dbt's saved parse holds the other folder's path for seeds.
        (self.project / "target" / "partial_parse.msgpack").unlink(missing_ok=True)
        return self

    def sql(self, query):
        with duckdb.connect(next(self.project.glob("*.duckdb"), self.project / "shop.duckdb")) as database:
            return database.execute(query).fetchall()

    def columns(self):
        """The truth, by the table's full name."""
        tables = {}
        for table, column, kind in self.sql(
            "select concat_ws('.', table_catalog, table_schema, table_name), column_name, data_type"
            " from information_schema.columns order by ordinal_position"
        ):
            tables.setdefault(table, []).append((column, kind))
        return tables

    def _environment(self, env):
        """A variable that is None in `env` is unset."""
        return {k: str(v) for k, v in (os.environ | self.env | (env or {})).items() if v is not None}

    def start(self, *args, program="dbt-oci", env=None, cwd=None, stdin=b"", sigint=signal.SIG_DFL, is_warm=False):
        env = env if is_warm else {warm_dbt.VARIABLE: None} | (env or {})
        output = self.root / f"output-{len(self._processes)}"
        environment = self._environment(env)
        output.with_suffix(".in").write_bytes(stdin)
        with contextlib.ExitStack() as stack:
            streams = {
                name: stack.enter_context(output.with_suffix(suffix).open(mode))
                for name, suffix, mode in (("stdin", ".in", "r"), ("stdout", ".out", "w"), ("stderr", ".err", "w"))
            }
            process = subprocess.Popen(
                [shutil.which(program), *map(str, args)],
                cwd=cwd or self.project,
                env=environment,
                start_new_session=True,
                preexec_fn=lambda: _set_signals(sigint),
                **streams,
            )
        process.output, process.received_before = output, len(self.received)
        self._processes.append(process)
        return process

    def wait_for(self, process, text):
        wait_until(lambda: process.poll() is not None or text in process.output.with_suffix(".out").read_text())
        assert process.returncode is None, self.finish(process)

    def finish(self, process):
        code = process.wait(400)
        stdout, stderr = (process.output.with_suffix(suffix).read_text() for suffix in (".out", ".err"))
        return self._ended(code, stdout, stderr, process.received_before)

    def _ended(self, code, stdout, stderr, received_before):
        lines = self.events_file.read_bytes().splitlines() if self.events_file.exists() else []
        assert "dbt_oci_lineage/" not in stderr, stderr  # as a traceback of ours would say
        assert "A test tried to reach" not in stderr, stderr
        assert "a bug in dbt-oci" not in stderr, stderr
        return Run(code, stdout, stderr, list(map(json.loads, lines)), self.received[received_before:])

    def call(self, *args, env=None, cwd=None, stdin=b""):
        """As `run`, but in this process, which is far quicker. It is for our own commands that do not start dbt."""
        before, here = len(self.received), Path.cwd()
        environment = self._environment(env)
        (typed := self.root / "typed").write_bytes(stdin)
        outputs = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in ("stdout", "stderr")]
        with (
            typed.open() as keyboard,
            mock.patch.multiple(sys, stdin=keyboard, stdout=outputs[0], stderr=outputs[1]),
            mock.patch.dict(os.environ, environment, clear=True),
            _own_messages(),
        ):
            os.chdir(cwd or self.project)
            try:
                entry.main(list(map(str, args)))
            except SystemExit as ending:
                code = ending.code or 0
            finally:
                os.chdir(here)
        stdout, stderr = (output.buffer.getvalue().decode() for output in outputs)
        return self._ended(code, stdout, stderr, before)

    def run(self, *args, **options):
        return self.finish(self.start(*args, **{"is_warm": True} | options))

    def kill(self, process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def outbox(self):
        return json.loads(self.call("outbox", "list", "--json").stdout)
