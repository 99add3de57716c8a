"""Which types this warehouse gives back as they were sent. The gate asks before it relies on a stand-in."""

import re
from collections.abc import Iterable

from dbt_oci_lineage.dbt.runner.waiting import RefusedError, WaitingDbt
from dbt_oci_lineage.warehouses import types


class TypeProbe:
    def __init__(self, dbt: WaitingDbt) -> None:
        self._dbt = dbt
        self._described: dict[str, str | None] = {}  # by the type that was sent. None: it was refused

    def ask(self, kinds: Iterable[str]) -> None:
        """Describe a stand-in of the types that are new. If that is refused, find out for which."""
        if not (new := sorted(set(kinds) - self._described.keys())):
            return
        try:
            described = self._dbt.describe(self._dbt.stand_in([(f"c{place}", kind) for place, kind in enumerate(new)]))
            self._described |= {kind: column.type or "" for kind, column in zip(new, described, strict=True)}
        except RefusedError:
            if len(new) == 1:
                self._described[new[0]] = None
            for kind in new:
                self.ask([kind])

    def is_refused(self, kind: str) -> bool:
        self.ask([kind])
        return self._described[kind] is None

    def is_exact(self, kind: str) -> bool:
        self.ask([kind])
        # Oracle's description does not say whether a length counts characters.
        return types.is_same(re.sub(r"(?i) char ?\)", ")", kind), self._described[kind] or "")
