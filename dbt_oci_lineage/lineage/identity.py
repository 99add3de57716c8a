"""Who an invocation is: its job's name, its run ids, and the run that started it."""

import hashlib
import logging
import os
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from openlineage.client.facet_v2 import parent_run
from openlineage.client.serde import Serde
from openlineage.common.provider.dbt.utils import get_parent_run_metadata

from dbt_oci_lineage.dbt.model import Invocation
from dbt_oci_lineage.events import Json
from dbt_oci_lineage.lineage.facets import facet
from dbt_oci_lineage.setting_values import TRUTH

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    invocation: Invocation
    namespace: str  # of the nodes' jobs
    job_name: str
    parent: Json | None  # the facet that names the scheduler's run

    @property
    def own_namespace(self) -> str:
        """As in dbt-ol, the invocation's job sits beside its parent's."""
        return str(self.parent["job"]["namespace"]) if self.parent else self.namespace

    def run_id(self, job_name: str | None = None) -> str:
        """A UUIDv7 with a hash for its random bits, so that sending a run twice names the same runs."""
        milliseconds = int(self.invocation.started_at.timestamp() * 1000)
        digest = hashlib.sha256(f"{self.invocation.id} {job_name or ''}".encode()).digest()
        bits = milliseconds << 80 | int.from_bytes(digest[:10], "big")
        return str(uuid.UUID(int=bits & ~(0xF << 76 | 0x3 << 62) | 0x7 << 76 | 0x2 << 62))

    def as_parent(self) -> Json:
        itself = {"run": {"runId": self.run_id()}, "job": {"namespace": self.own_namespace, "name": self.job_name}}
        above = self.parent or itself
        return facet(
            parent_run.ParentRunFacet, **itself, root=above.get("root") or {"run": above["run"], "job": above["job"]}
        )


def identify(invocation: Invocation, job_name: str | None, selection: Sequence[str]) -> Identity:
    name = f"dbt-run-{invocation.project_name}"
    if TRUTH.get(os.getenv("OPENLINEAGE_DBT_USE_EXTENDED_JOB_NAME", "").lower()):
        parts = filter(None, (invocation.profile_name, *selection))
        name = "-".join([name, *(re.sub(r"[^a-zA-Z0-9_-]", "_", part) for part in parts)])
    name = job_name or os.getenv("OPENLINEAGE_DBT_JOB_NAME") or name
    return Identity(invocation, os.getenv("OPENLINEAGE_NAMESPACE") or "dbt", name, _parent())


def _parent() -> Json | None:
    try:
        metadata = get_parent_run_metadata()
        if metadata or not (os.getenv("OPENLINEAGE_PARENT_ID") or os.getenv("OPENLINEAGE_CONTEXT")):
            return Serde.to_dict(metadata.to_openlineage()) if metadata else None
    except (ValueError, TypeError, AttributeError) as error:
        log.debug("The parent run is not understood: %s", error)
    log.warning(
        "The parent run is left out. Write OPENLINEAGE_PARENT_ID as NAMESPACE/JOB/RUN_ID, where RUN_ID is a UUID."
    )
    return None
