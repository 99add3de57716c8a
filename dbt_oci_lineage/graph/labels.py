"""A short name for each table that tells it from all the others."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from dbt_oci_lineage.graph.model import Table, label_of

_STREAMS = ("kafka", "pubsub", "kinesis", "pulsar", "amqp")  # whose names have no qualifiers to leave out
_SAYS_NOTHING = re.compile(r"v?\d+|\w+=.*|latest|current|data", re.I)


def labels(tables: Collection[Table]) -> dict[str, str]:
    choices = {table.id: _ever_longer(table) for table in tables}
    chosen = {id: next(names) for id, names in choices.items()}
    while True:
        uses = Counter(chosen.values())
        clashing = [id for id, label in chosen.items() if uses[label] > 1]
        longer = {id: name for id in clashing if (name := next(choices[id], None))}
        if not longer:
            return chosen
        chosen |= longer


def _ever_longer(table: Table) -> Iterator[str]:
    if table.node:
        yield label_of(table.node)
    separator = "/" if table.kind == "file" else "."
    parts = [table.name] if table.namespace.startswith(_STREAMS) else table.name.rstrip("/").split(separator)
    fewest_parts = 2 if table.node else 1  # a node's own name has been tried
    for start in range(len(parts) - fewest_parts, -1, -1):
        if not start or (parts[start] and not _SAYS_NOTHING.fullmatch(parts[start])):
            yield separator.join(parts[start:]) or table.name
    yield f"{table.name} ({table.namespace})" if table.namespace else table.node or table.name
