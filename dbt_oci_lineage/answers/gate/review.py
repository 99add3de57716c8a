"""The lines that tell a reviewer a comparison's causes, grouped by model."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate.causes import Cause
from dbt_oci_lineage.answers.gate.comparison import Change, ChangeKind
from dbt_oci_lineage.answers.graph.model import Table
from dbt_oci_lineage.answers.impact.layout import IndentedLine
from dbt_oci_lineage.answers.impact.output import column_name, use_lines, with_note
from dbt_oci_lineage.answers.impact.reach import UNKNOWN, Impact, Use
from dbt_oci_lineage.util.text import some
from dbt_oci_lineage.warehouses import types

_FEW = 4  # names in a list that tells of no break
_READ_BY = {
    ChangeKind.MOVED: ", and its old name is still read by",
    ChangeKind.MISSING: ", and is needed by",
    ChangeKind.REORDERED: ", in",
}


def in_full(causes: Sequence[Cause], project: str | None) -> list[IndentedLine]:
    """Return each model's breaks with their reasons, and then each reader that they affect, once."""
    return [line for of_model in _by_model(causes) for line in _of_breaks(of_model, project)]


def in_brief(causes: Sequence[Cause], incremental: Collection[str]) -> list[IndentedLine]:
    """Return one line for each model."""
    lines = []
    for of_model in _by_model(causes):
        table, text = of_model[0].change.impact.table, _summary(of_model, _FEW)
        reached = _reach(of_model)
        readers = [
            *(use.table.label for use in reached.uses),
            *(r.name for r in (*reached.metrics, *reached.exposures)),
        ]
        text += f", which reaches {some(readers, _FEW)}" if readers else ""
        if table.id in incremental and any(
            c.change.kind is ChangeKind.CHANGED and c.change.impact.column for c in of_model
        ):
            text += ". Its old rows keep the old values until --full-refresh"
        lines.append((1, text))
    return lines


def removals(causes: Sequence[Cause]) -> list[IndentedLine]:
    """Return one line for all the models, and then one for each model's columns. None is left out."""
    models = names([each for each in causes if not each.change.impact.column])
    columns = _by_model([each for each in causes if each.change.impact.column])
    return [*([(1, f"{', '.join(models)} removed")] if models else []), *((1, _summary(c, len(c))) for c in columns)]


def names(causes: Sequence[Cause]) -> list[str]:
    return [column_name(each.change.impact.table.label, each.change.impact.column) for each in causes]


def described(table: Table, column: str | None, kind: ChangeKind, before: str | None, after: str | None) -> str:
    if kind is ChangeKind.CHANGED:
        what = "has a new expression" if column else "has new logic for its rows"
    elif kind is ChangeKind.REORDERED:
        what = "has another list of columns"
    elif kind in (ChangeKind.MISSING, ChangeKind.INVALID, ChangeKind.NEW):
        what = f"is {kind}"
    else:
        what = "widened" if column and before and after and types.widens(before, after) else str(kind)
    return with_note(f"{column_name(table.label, column)} {what}", " -> ".join(filter(None, (before, after))))


def _by_model(causes: Sequence[Cause]) -> list[list[Cause]]:
    by_model = defaultdict(list)
    for cause in causes:
        by_model[cause.change.impact.table.id, cause.change.kind is ChangeKind.INVALID].append(cause)
    return list(by_model.values())


def _of_breaks(causes: Sequence[Cause], project: str | None) -> Iterator[IndentedLine]:
    first, reached = causes[0].change, _reach(causes)
    if first.kind is ChangeKind.INVALID:
        yield 1, "the test " * first.impact.table.node_id.is_test + f"{_described(first)}: {first.reason}"
        if held := [use.table.label for use in reached.uses]:
            yield 2, f"It holds back {some(held, _FEW)}"
        return
    is_alone = len(causes) == 1
    text = _summary(causes, len(causes)) + (f": {first.reason}" if is_alone and first.reason else "")
    if reached.is_breaking:
        text += _READ_BY.get(first.kind, ", and is used by") if is_alone else ", which affects"
    yield 1, text
    yield from use_lines(reached, 2, project)
    by_reason = defaultdict(list)
    for change in (change for cause in causes for change in cause.changes if change.reason):
        if not (is_alone and change is first):
            by_reason[change.reason].append(column_name(change.impact.table.label, change.impact.column))
    yield from ((2, f"Of {', '.join(columns)}: {reason}") for reason, columns in by_reason.items())


def _summary(causes: Sequence[Cause], most: int) -> str:
    """Say what happens to one model, with the columns that the same happens to in one list."""
    first = causes[0].change
    if len(causes) == 1:
        return _described(first)
    columns = defaultdict(list)
    for change in (cause.change for cause in causes):
        what = _described(change).removeprefix(column_name(change.impact.table.label, change.impact.column))
        columns[what if change.kind is ChangeKind.RETYPED else what.partition(" (")[0]].append(change.impact.column)
    parts = []
    for what, listed in columns.items():
        plural = {" has a new expression": " have new expressions", " is missing": " are missing"}.get(what, what)
        parts.append(some([name or "it" for name in listed], most) + (plural if len(listed) > 1 else what))
    return f"{first.impact.table.label}: {'; '.join(parts[:most])}" + (
        f"; {len(parts) - most} more" if parts[most:] else ""
    )


def _described(change: Change) -> str:
    text = described(change.impact.table, change.impact.column, change.kind, change.before, change.after)
    if change.kind is ChangeKind.RETYPED and (change.reason or change.keeps_type):
        return f"{text} in its query" + ("" if change.reason else ", though the table keeps its type")
    return text


def _reach(causes: Sequence[Cause]) -> Impact:
    """Join all that the changes reach. It stops at the first reader whose use is not known."""
    own = causes[0].change.impact
    changes = [change for cause in causes for change in cause.changes]
    impacts = [change.impact for change in changes]
    echoes = [Use(each.impact.table, (each.impact.column or "",), None) for each in changes if each.cause]
    uses: dict[str, Use] = {}
    for use in (*echoes, *(use for impact in impacts for use in impact.uses)):
        if use.columns or use.whole is not UNKNOWN or not use.table.has_column_lineage:
            known = uses.setdefault(use.table.id, use)
            columns = tuple(dict.fromkeys((*known.columns, *use.columns)))
            uses[use.table.id] = replace(known, columns=columns, whole=known.whole or use.whole)
    return Impact(
        own.table,
        next((impact.column for impact in impacts if impact.column), None),
        tuple(uses.values()),
        tuple({each.key: each for impact in impacts for each in impact.exposures}.values()),
        tuple({each.key: each for impact in impacts for each in impact.metrics}.values()),
        other_readers=tuple({each.key: each for impact in impacts for each in impact.other_readers}.values()),
    )
