"""A comparison's causes: the changes that an edit makes, each with its echoes in the models that only pass it on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate.comparison import Change, ChangeKind
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.graph.model import Table

_PASSED_ON = (ChangeKind.ADDED, ChangeKind.DROPPED, ChangeKind.RETYPED)


class Cause(NamedTuple):
    change: Change
    echoes: tuple[Change, ...]

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.change, *self.echoes

    @property
    def breaks(self) -> bool:
        return any(each.is_breaking and not each.is_accepted for each in self.changes)

    @property
    def is_accepted(self) -> bool:
        return not self.breaks and any(each.is_breaking for each in self.changes)


def with_causes(changes: Sequence[Change], match: Match) -> Iterator[Change]:
    """Point each change of an unedited model's column to the same change of the column that it comes from."""
    known = {(change.key, change.kind) for change in changes}
    for change in changes:
        id, name = change.key
        old, new = match.before.tables.get(id), match.built.get(id)
        origins: Iterable[tuple[str, str]] = ()
        if old and new and change.kind in _PASSED_ON and _has_same_file(old, new):
            origins = (old if change.kind is ChangeKind.DROPPED else new).origins_in_any_case(name)
        yield replace(
            change, cause=next((key for key in origins if key[0] != id and (key, change.kind) in known), None)
        )


def causes(changes: Sequence[Change]) -> list[Cause]:
    by_key = {(change.key, change.kind): change for change in changes}
    echoes = defaultdict(list)
    roots = []
    for change in changes:
        path = [change]
        while path[-1].cause and (above := by_key[path[-1].cause, change.kind]) not in path:
            path.append(above)
        if len(path) == 1 or path[-1].cause:  # in a circle, each counts
            roots.append(change)
        else:
            echoes[path[-1].key, change.kind].append(change)
    return [Cause(root, tuple(echoes[root.key, root.kind])) for root in roots]


def _has_same_file(old: Table, new: Table) -> bool:
    return bool(old.definition and new.definition and old.definition.checksum == new.definition.checksum)
