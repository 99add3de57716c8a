"""The main job needs none of the answers."""

import os
import shutil

import pytest
from support.events import writers
from support.site import LOOPBACK, REPOSITORY


@pytest.mark.slow
def test_run_and_sync_deliver_with_the_answers_deleted(site):
    package = site.root / "package" / "dbt_oci_lineage"
    shutil.copytree(REPOSITORY / "dbt_oci_lineage", package)
    for folder in ("answers", "annotate"):
        shutil.rmtree(package / folder)
    env = {"PYTHONPATH": f"{package.parent}{os.pathsep}{LOOPBACK}", "DBT_OCI_SHARED_STATE": site.root / "shared"}
    site.add_project({"models/fleet.sql": "select 1 as id"})
    assert site.run("-c", "import dbt_oci_lineage.answers", program="python", env=env).code == 1
    for command in (["run"], ["sync", "--all"]):
        done = site.run(*command, "--oci-strict", env=env)
        assert (done.code, set(writers(done.received))) == (0, {"fleet"}), done.stderr
