"""All that can be reached from some starting points."""

from collections.abc import Callable, Iterable


def closure(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    pending = list(starts)
    seen = set(pending)
    while pending:
        new = set(neighbours(pending.pop())) - seen
        seen |= new
        pending += new
    return seen
