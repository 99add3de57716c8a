"""Which target a run had, where dbt has not recorded it, as dbt 2.0 does not."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Raw, Struct

from dbt_oci_lineage.dbt import jinja
from dbt_oci_lineage.dbt.manifest import ArtifactMetadata
from dbt_oci_lineage.events.ids import NodeId, ResourceType
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.warehouses.adapters import warehouse_for
from dbt_oci_lineage.warehouses.connections import DATABASE, SCHEMA


class _PlaceConfig(Struct):
    database: str | None = None
    schema: str | None = None


class _PlacedNode(Struct):
    database: str | None = None
    schema: str | None = None
    config: _PlaceConfig | None = None


class Relations(Struct):
    """The part of a manifest that shows its target."""

    metadata: ArtifactMetadata
    nodes: dict[str, _PlacedNode] = {}
    macros: dict[str, Raw] = {}

    def shown(self) -> Iterator[tuple[str, str]]:
        # A model has its target's own database and schema, unless its configuration or a macro chooses them.
        adapter = self.metadata.adapter_type
        if adapter:
            yield "type", adapter
        built_in = ("macro.dbt.", f"macro.dbt_{adapter}.")
        for part in ("database", "schema"):
            if any(uid.endswith(f"generate_{part}_name") and not uid.startswith(built_in) for uid in self.macros):
                continue
            for unique_id, node in self.nodes.items():
                is_plain = (
                    NodeId.of(unique_id).kind in (ResourceType.MODEL, ResourceType.SEED)
                    and node.config
                    and not getattr(node.config, part)
                )
                if is_plain and (value := getattr(node, part)):
                    yield part, value


def of_run(outputs: Mapping[str, Any], relations: Relations, expected: str | None) -> str:
    # The expected one of the profile's targets, unless the manifest rules it out. Else the only one that is left.
    shown = {(part, value.lower()) for part, value in relations.shown()}
    possible = [name for name, values in outputs.items() if not _contradicts(values, shown)] or list(outputs)
    if expected is not None and (expected in possible or expected not in outputs):
        return expected
    if len(possible) == 1:
        return possible[0]
    raise unknown(possible)


def unknown(possible: list[str]) -> UserError:
    return UserError(
        f"dbt 2.0 does not record a run's target, and this one may be {' or '.join(possible)}. "
        "Give it to `dbt-oci send-events` as --target."
    )


def _contradicts(values: object, shown: set[tuple[str, str]]) -> bool:
    # Only a literal can: Jinja may have had another value during the run.
    if not isinstance(values, dict):
        return False
    database, schema = warehouse_for(str(values.get("type"))).default_place(values)
    written = {"type": values.get("type"), "database": DATABASE(values) or database, "schema": SCHEMA(values) or schema}
    literals = {part: text for part, text in written.items() if isinstance(text, str) and not jinja.is_template(text)}
    return any(part in literals and literals[part].strip('"`').lower() != value for part, value in shown)
