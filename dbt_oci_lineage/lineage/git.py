"""Where in version control a project's files are."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from openlineage.client.facet_v2 import source_code_location_job

from dbt_oci_lineage.events import Json
from dbt_oci_lineage.lineage.facets import facet

_REMOTE = re.compile(r"(?:(?P<scheme>[\w+]+)://)?(?:.*@)?(?P<host>[\w.-]{2,})(?P<port>:\d+(?=/))?[:/](?P<path>[^?#@]*)")


@dataclass(frozen=True)
class Checkout:
    repository: str
    commit: str
    branch: str | None
    prefix: str  # of the project's folder in the repository

    def facet(self, file: str) -> Json:
        path = self.prefix + file
        return facet(
            source_code_location_job.SourceCodeLocationJobFacet,
            type="git",
            url=f"{self.repository}/blob/{self.commit}/{quote(path)}",
            repoUrl=self.repository,
            path=path,
            version=self.commit,
            branch=self.branch,
        )


def find(folder: Path) -> Checkout | None:
    facts = _git(folder, "rev-parse", "--show-prefix", "HEAD", "--abbrev-ref", "HEAD")
    remotes = _git(folder, "config", "--get-regexp", r"remote\..*\.url") if len(facts) == 3 else []
    origin = min(remotes, key=lambda line: not line.startswith("remote.origin."), default="")
    if not (repository := public_url(origin.partition(" ")[2])):
        return None
    return Checkout(repository, facts[1], None if facts[2] == "HEAD" else facts[2], facts[0])


def public_url(remote: str) -> str | None:
    """Without the user, password or token that a remote often holds."""
    found = _REMOTE.match(remote)
    if not found or ":" not in remote or remote.startswith(("/", ".", "file:")):
        return None
    is_web = found["scheme"] in ("http", "https")
    origin = f"{found['scheme']}://{found['host']}{found['port'] or ''}" if is_web else f"https://{found['host']}"
    return f"{origin}/{quote(found['path'].strip('/').removesuffix('.git'), safe='/%~')}"


def _git(folder: Path, *args: str) -> list[str]:
    try:
        done = subprocess.run(["git", *args], cwd=folder, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return os.fsdecode(done.stdout).splitlines()
