"""Fails any Python process of the tests that reaches past loopback. The tests put this folder on PYTHONPATH.

A mock that some version of a library ignores must fail its test, not send that test to the real service.
"""

import os
import socket
import sys


def check(host):
    if host not in ("127.0.0.1", "::1", "localhost", None, os.getenv("TEST_ORACLE_HOST")):
        print(f"A test tried to reach {host}", file=sys.stderr)  # in case the caller catches the error
        raise RuntimeError(f"A test tried to reach {host}")


def guarded(function, host_of):
    return lambda *args, **options: check(host_of(*args, **options)) or function(*args, **options)


def peer(_, address):
    return address[0] if isinstance(address, tuple) else None


# An audit hook would catch the same calls, but runs on every import and every id(), which slows dbt.
socket.getaddrinfo = guarded(socket.getaddrinfo, lambda host, *_, **__: host)
socket.socket.connect = guarded(socket.socket.connect, peer)
socket.socket.connect_ex = guarded(socket.socket.connect_ex, peer)


def run_in_warm_dbt(address):
    """See support/warm_dbt.py."""
    import json

    request = {"argv": sys.argv, "path": sys.path, "cwd": os.getcwd(), "environment": dict(os.environ)}  # noqa: PTH109
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b" "], [0, 1, 2])
        server.sendall(json.dumps(request).encode() + b"\n")
        code = int(server.recv(10))
    os._exit(code if code >= 0 else 128 - code)


is_worker = "dbt_oci_lineage.lineage.sql.worker" in sys.orig_argv
is_known_script = str(sys.argv[0]).endswith((f"{sys.prefix}/bin/dbt", "/oracle-dbt"))
if (is_worker or is_known_script) and os.getenv("TEST_WARM_DBT"):
    run_in_warm_dbt(os.environ["TEST_WARM_DBT"])
