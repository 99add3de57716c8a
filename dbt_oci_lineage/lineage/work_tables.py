"""Work tables, which one hook makes and a later one drops: what a node's SQL must be read with, to see through them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dbt_oci_lineage.dbt.model import NodeResult

# These go by a table's last name alone, so they may find too much. The analysis of SQL decides.
_MADE = re.compile(
    r"""\bcreate\s+(?:\w+\s+){0,3}?(?:table|view)\s+(?:if\s+not\s+exists\s+)?(?:\S+\.)?["`\[]?([\w$#]+)"""
)
_DROPS = re.compile(r"\bdrop\s+(?:table|view)\b([^;]*)")
_WORD = re.compile(r"[\w$#]+")


class Surroundings(NamedTuple):
    earlier: tuple[str, ...] = ()  # the statements that made and filled the work tables
    later: tuple[str, ...] = ()


class _Step(NamedTuple):
    unique_id: str
    sql: str
    is_hook: bool  # or else it is the node's own SQL


class WorkTables:
    def __init__(self, results: Iterable[NodeResult]) -> None:
        by_id = {result.unique_id: result for result in results}
        self._ids = set(by_id)
        self._surroundings: dict[tuple[str, bool], Surroundings] = {}
        steps = [step for result in sorted(by_id.values(), key=lambda r: r.ended_at) for step in _steps(result)]
        for group in _groups(steps):
            owners = [(step.unique_id, step.is_hook) for step in group]
            for owner in set(owners):
                own = [place for place, each in enumerate(owners) if each == owner]
                earlier = tuple(step.sql for step in group[: own[0]] if step.is_hook)
                later = tuple(step.sql for step in group[own[-1] + 1 :] if step.is_hook)
                known = self._surroundings.get(owner, Surroundings())
                self._surroundings[owner] = Surroundings(known.earlier + earlier, known.later + later)

    def around(self, result: NodeResult, *, of_hooks: bool) -> Surroundings:
        """Return what surrounds a node's own SQL, or its hooks. While dbt runs, only its own hooks are known."""
        known = self if result.unique_id in self._ids else WorkTables([result])
        return known._surroundings.get((result.unique_id, of_hooks), Surroundings())


def _steps(result: NodeResult) -> Iterator[_Step]:
    pre_hooks = len(result.statements) - result.post_hooks
    yield from (_Step(result.unique_id, sql, is_hook=True) for sql in result.statements[:pre_hooks])
    yield _Step(result.unique_id, result.code or "", is_hook=False)
    yield from (_Step(result.unique_id, sql, is_hook=True) for sql in result.statements[pre_hooks:])


def _groups(steps: list[_Step]) -> list[list[_Step]]:
    """Return the steps that name each work table while it exists. Tables that share a step share a group."""
    dropped = [
        {*_WORD.findall(" ".join(_DROPS.findall(step.sql.lower())))} if step.is_hook else set() for step in steps
    ]
    ever_dropped = set().union(*dropped)
    alive: dict[str, set[int]] = {}
    groups: list[set[int]] = []
    for place, step in enumerate(steps if ever_dropped else ()):
        text = step.sql.lower()
        made = ever_dropped.intersection(_MADE.findall(text)) if step.is_hook else set()
        alive |= {name: set() for name in made}
        for name in alive.keys() & _WORD.findall(text) if alive else ():
            alive[name].add(place)
        for name in dropped[place] & (alive.keys() - made):
            life = alive.pop(name)
            shared = [group for group in groups if group & life]
            groups = [*(group for group in groups if not group & life), life.union(*shared)]
    return [[steps[place] for place in sorted(group)] for group in groups]
