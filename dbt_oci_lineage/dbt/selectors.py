"""What dbt's `--select` takes for one node alone. A bare name also selects a folder or a package of that name."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath

from dbt_oci_lineage.dbt.model import Node
from dbt_oci_lineage.events.ids import ResourceType


def exact_selectors(nodes: Collection[Node]) -> dict[str, str]:
    """Return one for each node whose name would select others too, by unique id."""
    selected: dict[str, set[str]] = defaultdict(set)
    by_id = {node.unique_id: node for node in nodes if node.fqn and node.kind is not ResourceType.SOURCE}
    for node in by_id.values():
        parts = ".".join(node.fqn).split(".")
        starts = (".".join(parts[first:end]) for first in (0, 1) for end in range(first + 1, len(parts) + 1))
        for name in (node.name, node.node_id.label, *starts):
            selected[name].add(node.unique_id)
    selectors = {}
    for unique_id, node in by_id.items():
        if node.is_dataset and len(selected[node.node_id.label]) > 1:
            fqn = ".".join(node.fqn)
            selectors[unique_id] = fqn if len(selected[fqn]) == 1 else exact_selector(node)
    return selectors


def exact_selector(node: Node) -> str:
    return f"{'.'.join(node.fqn)},file:{PurePosixPath(node.file).name},resource_type:{node.kind}"
