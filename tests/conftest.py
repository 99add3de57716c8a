import os
import runpy
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support import warm_dbt  # noqa: E402
from support.bucket import shared_bucket  # noqa: E402
from support.site import LOOPBACK, Site  # noqa: E402

from dbt_oci_lineage.events.secrets import known  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


runpy.run_path(LOOPBACK / "sitecustomize.py")

ENGINES = {
    "dbt_v2": "It needs dbt 2.0, which `.ci/dbt-v2` installs to run it.",
    "spark": "It needs Spark and Java, so only `make compat` runs it.",
}


def pytest_collection_modifyitems(config, items):
    for item in items:
        for engine, reason in ENGINES.items():
            if item.get_closest_marker(engine) and config.option.markexpr != engine:
                item.add_marker(pytest.mark.skip(reason=reason))
        if "example" in item.fixturenames or item.get_closest_marker("every_dbt"):
            item.add_marker("slow")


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
        if libraries := os.getenv("TEST_LIBRARY_PATH"):  # where dbt 2.0 finds DuckDB
            patch.setenv("LD_LIBRARY_PATH", libraries)
        patch.setenv("PYTHONPATH", str(LOOPBACK))
        patch.setenv("DO_NOT_TRACK", "1")
        with warm_dbt.serving() as address:
            if not os.getenv("TEST_DBT"):
                patch.setenv(warm_dbt.VARIABLE, address)
            yield


@pytest.fixture(autouse=True)
def no_secrets_from_other_tests(monkeypatch):
    monkeypatch.setattr(known, "_known", known.Known())
    monkeypatch.setattr(known, "_exempt", set())


@pytest.fixture(autouse=True)
def no_variables_from_other_tests():
    """OpenLineage's client turns OPENLINEAGE_URL into variables of its own, and leaves them set."""
    yield
    for name in [name for name in os.environ if name.startswith("OPENLINEAGE__")]:
        del os.environ[name]


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as made:
        yield made


@pytest.fixture
def bucket(site):
    """The site then has `shared_state`, and sends only changes."""
    with shared_bucket(site) as made:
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
