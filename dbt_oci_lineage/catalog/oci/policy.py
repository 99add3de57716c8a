"""IAM policy statements, for whoever signs in."""

from __future__ import annotations

from collections.abc import Iterator

from dbt_oci_lineage.catalog.oci.destination import Destination

READ_CATALOGS = "read data-catalogs"
READ_ASSETS = "read data-catalog-data-assets"
USE_ASSETS = "use data-catalog-data-assets"
MANAGE_NAMESPACES = "manage data-catalog-namespaces"
MANAGE_ASSETS = "manage data-catalog-data-assets"

_GROUP, _DYNAMIC_GROUP = ("group <your group>",), ("dynamic-group <your dynamic group>",)
# By auth type: the statement's subject, then its conditions.
_PRINCIPALS = {
    "instance_principal": _DYNAMIC_GROUP,
    "resource_principal": _DYNAMIC_GROUP,
    "oke_workload_identity": (  # a workload cannot be in a dynamic group
        "any-user",
        "request.principal.type = 'workload'",
        "request.principal.cluster_id = '<cluster OCID>'",
        "request.principal.namespace = '<namespace>'",
        "request.principal.service_account = '<service account>'",
    ),
}


def allowing(auth_type: str, rights: str, *conditions: str) -> str:
    subject, *own = _PRINCIPALS.get(auth_type, _GROUP)
    where = f" where all {{{', '.join([*own, *conditions])}}}" if own or conditions else ""
    return f"allow {subject} to {rights} in tenancy{where}"


def to_import(auth_type: str, to: Destination) -> str:
    ids = f"target.catalog.id = '{to.catalog_id}'", f"target.data-asset.key = '{to.data_asset_key}'"
    return allowing(auth_type, "{CATALOG_LINEAGE_IMPORT}", *ids)


def to_read_shared_state(auth_type: str, bucket: str) -> str:
    return allowing(auth_type, "read objects", f"target.bucket.name = '{bucket}'")


def to_write_shared_state(auth_type: str, bucket: str) -> str:
    """Return the policy that lets a job read and add objects, but neither replace nor delete one."""
    rights = ", ".join(f"request.permission = 'OBJECT_{right}'" for right in ("INSPECT", "READ", "CREATE"))
    return allowing(auth_type, "manage objects", f"target.bucket.name = '{bucket}'", f"any {{{rights}}}")


def to_prune_shared_state(auth_type: str, bucket: str) -> str:
    """Return the policy that pruning needs, beside the right to write."""
    return allowing(
        auth_type, "manage objects", f"target.bucket.name = '{bucket}'", "request.permission = 'OBJECT_DELETE'"
    )


def in_catalog(auth_type: str, rights: str, catalog_id: str | None) -> str:
    """Return the policy statement, limited to that catalog if it is known."""
    conditions = [f"target.catalog.id = '{catalog_id}'"] if catalog_id else []
    return allowing(auth_type, rights, *conditions)


def to_read(auth_type: str, catalog_id: str) -> Iterator[str]:
    return (in_catalog(auth_type, rights, catalog_id) for rights in (READ_CATALOGS, READ_ASSETS))


def to_annotate(auth_type: str, catalog_id: str) -> Iterator[str]:
    """Yield the statements that `annotate` needs beside those of `to_read`."""
    return (in_catalog(auth_type, rights, catalog_id) for rights in (USE_ASSETS, MANAGE_NAMESPACES))


def to_view_lineage(catalog_id: str) -> str:
    """Return the statement that lets people see lineage in the console."""
    return in_catalog("", READ_ASSETS, catalog_id)
