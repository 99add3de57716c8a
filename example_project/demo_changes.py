"""Show `dbt-oci changes`: build this project twice, with a change to a source in between.

Only a target that publishes keeps a history. So this one publishes to a stand-in for the catalog on this machine, and
has a temporary folder as its shared state.
"""

import os
import shutil
import subprocess
import tempfile
from datetime import datetime, timezone
from pathlib import Path

import duckdb

from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_ID, DATA_ASSET_KEY, IDENTITY, Sandbox

with tempfile.TemporaryDirectory() as temporary:
    folder, catalog = Path(temporary), Sandbox()
    ignored = shutil.ignore_patterns("target", "logs", "*.duckdb")
    project = shutil.copytree(Path(__file__).parent, folder / "project", ignore=ignored)
    (folder / "key.pem").write_text(catalog.pem)
    profile = IDENTITY | {"key_file": folder / "key.pem"}
    (folder / "config").write_text("[DEFAULT]\n" + "".join(f"{key}={value}\n" for key, value in profile.items()))
    environment = os.environ | {
        "DBT_OCI_CATALOG_ID": CATALOG_ID,
        "DBT_OCI_DATA_ASSET_KEY": DATA_ASSET_KEY,
        "DBT_OCI_ENDPOINT": catalog.url,
        "DBT_OCI_AUTH_TYPE": "api_key",
        "DBT_OCI_CONFIG_FILE": str(folder / "config"),
        "DBT_OCI_STATE_DIR": str(folder / "state"),
        "DBT_OCI_SHARED_STATE": str(folder / "shared"),
    }

    def dbt_oci(*arguments: str) -> None:
        print(f"\n$ dbt-oci {' '.join(arguments)}", flush=True)
        subprocess.run(["dbt-oci", *arguments], cwd=project, env=environment, check=True)

    dbt_oci("build", "--quiet")
    since = datetime.now(timezone.utc).isoformat()
    with duckdb.connect(project / "bike_share.duckdb") as warehouse:
        warehouse.execute("alter table app.riders add column phone varchar")
    model = project / "models" / "staging" / "stg_trips.sql"
    model.write_text(model.read_text().replace("ceil(", "round("))
    dbt_oci("build", "--quiet")
    dbt_oci("changes", "--since", since)
