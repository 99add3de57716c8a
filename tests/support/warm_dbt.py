"""Starts real dbt quickly, by forking a process that has already imported it and parsed a project.

That is most of the time of a small run. `loopback/sitecustomize.py` hands `dbt` and our SQL workers to this
process, with their streams and environment. `Site.start` does not use it, as tests of signals need one process group.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

VARIABLE = "TEST_WARM_DBT"


@contextlib.contextmanager
def serving():
    """Give the address that goes in VARIABLE."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/dbt")
        listener.listen()
        code = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"
        command = [sys.executable, "-Wignore:resource_tracker", "-c", code]  # it is killed, so it leaves its locks
        with subprocess.Popen(command, stdin=listener) as server:
            yield address
            server.kill()


def warm_up():
    import dbt.adapters.duckdb
    import dbt.adapters.postgres
    import dbt.cli.main
    import dbt.include
    import dbt.task.build
    from dbt.clients.jinja_static import statically_extract_macro_calls
    from dbt_common import tests
    from dbt_common.clients import jinja

    importlib.import_module("dbt_oci_lineage.lineage.sql.worker")
    tests.enable_test_caching()  # as dbt's own tests do
    kinds = {"macro", "materialization", "test", "data_test"}
    for path in (path for folder in dbt.include.__path__ for path in Path(folder).rglob("*.sql")):
        if {"global_project", "duckdb", "postgres", "oracle"} & set(path.parts):
            for block in jinja.extract_toplevel_blocks(path.read_text().strip(), kinds, collect_raw_data=False):
                jinja.parse(block.full_block)
                statically_extract_macro_calls(block.full_block, {})
    parse_the_example()
    gc.freeze()


def parse_the_example():
    """dbt compiles the schema and the decoder of each of its classes when it first uses that class."""
    from dbt.cli.main import dbtRunner
    from dbt.plugins import manager

    example = Path(__file__).parents[2] / "example_project"
    with tempfile.TemporaryDirectory() as folder:
        places = [f"--project-dir={example}", f"--profiles-dir={example}", f"--target-path={folder}"]
        quietly = ["--log-level=none", "--log-level-file=none", f"--log-path={folder}"]
        for _ in ("a full parse", "a partial one"):
            # The static parser starts threads, which a forked process would wait for in vain.
            assert dbtRunner().invoke(["parse", "--no-static-parser", *quietly, *places]).success
    # Otherwise no later run would look for our plugin.
    manager._get_dbt_modules.cache_clear()
    manager._MODULES_CACHE = None


def become_dbt(request, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.argv, sys.path[:] = request["argv"], request["path"]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if sys.argv[0] == "-m":
            sys.modules["dbt_oci_lineage.lineage.sql.worker"].main(float(sys.argv[1]))
            sys.exit()
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:  # a normal exit would take a while to free every module
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(int(ending.code or 0))


def serve(listener):
    is_warm = False
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        client, _ = listener.accept()
        if not is_warm:
            warm_up()
            is_warm = True
        if os.fork():
            client.close()
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _, streams, *_ = socket.recv_fds(client, 1, 3)
        request = json.loads(client.makefile().readline())
        os.setsid()
        if not (child := os.fork()):
            client.close()
            return request, streams
        for stream in streams:
            os.close(stream)
        threading.Thread(target=kill_with_client, args=(client, child), daemon=True).start()
        with contextlib.suppress(OSError):  # the client was killed
            client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)


def kill_with_client(client, child):
    client.recv(1)
    os.kill(child, signal.SIGKILL)


if __name__ == "__main__":
    become_dbt(*serve(socket.socket(fileno=os.dup(0))))
