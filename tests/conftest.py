import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support.site import Site  # noqa: E402

from dbt_oci_lineage import secrets  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


def stay_on_loopback(event, arguments):
    """A mock that some version of a library ignores must fail its test, not send that test to the real service."""
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = arguments[1] if event == "socket.connect" else arguments
        if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1", "localhost", None):
            raise RuntimeError(f"A test tried to reach {address[0]}")


sys.addaudithook(stay_on_loopback)


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    """Nothing of the developer's own OCI, dbt or OpenLineage set-up may reach a test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            is_ours = name.startswith(
                ("DBT_", "OCI_", "OPENLINEAGE", "GITHUB_", "XDG_", "TNS_", "ORACLE_", "KUBERNETES_")
            )
            if is_ours or name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name == "SSL_CERT_FILE":
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        if dbt := os.getenv("TEST_DBT"):  # another environment's, for `make compat`
            (tools := tmp_path_factory.mktemp("bin") / "dbt").symlink_to(dbt)
            patch.setenv("PATH", str(tools.parent), prepend=os.pathsep)
        patch.setenv("DO_NOT_TRACK", "1")
        yield


@pytest.fixture(autouse=True)
def no_secrets_from_other_tests(monkeypatch):
    monkeypatch.setattr(secrets, "_spellings", ())
    monkeypatch.setattr(secrets, "_in_json", ())


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """The example project after one `dbt-oci build`. Tests that change it take a `copy`."""
    with Site(tmp_path_factory.mktemp("example")) as made:
        made.add_example()
        made.build = made.run("build")
        assert made.build.code == 0, made.build.stdout + made.build.stderr
        yield made


@pytest.fixture
def built(example, site):
    return site.copy(example)
