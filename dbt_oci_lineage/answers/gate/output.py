"""What a comparison prints: as text, as Markdown for a pull request's comment, or as JSON."""

import shlex
from collections.abc import Iterable, Iterator

from dbt_oci_lineage.answers.gate.comparison import Change, ChangeKind, Comparison
from dbt_oci_lineage.answers.graph.model import Table
from dbt_oci_lineage.answers.impact.layout import BREAKING, IndentedLine, Layout, Section
from dbt_oci_lineage.answers.impact.output import column_name, impact_json, legend, table_json, use_lines, with_note
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.util.text import count
from dbt_oci_lineage.warehouses import types

_READ_BY = {
    ChangeKind.MOVED: ", and its old name is still read by",
    ChangeKind.MISSING: ", and is needed by",
    ChangeKind.REORDERED: ", in",
    ChangeKind.INVALID: " It holds back",
}


def page(comparison: Comparison) -> Layout:
    def lines(changes: Iterable[Change]) -> list[IndentedLine]:
        return [line for change in changes for line in change_lines(change, comparison.project)]

    changes = comparison.changes
    not_compared = [f"{each.table.label}: {each.reason}" for each in comparison.not_compared]
    spread = [
        with_note(f"{column_name(each.table.label, each.column)} gets tag:{each.tag}", "accepted" * each.is_accepted)
        for each in comparison.spread or ()
    ]
    refreshed = dict.fromkeys(change.impact.table.label for change in changes if change.needs_full_refresh)
    sections = [
        Section(BREAKING, lines(c for c in changes if c.is_breaking and not c.is_accepted), is_folded=False),
        Section("Needs --full-refresh", _items(refreshed), is_folded=False),
        Section("Tagged data", _items(spread), is_folded=not comparison.has_spread),
        Section("Accepted", lines(c for c in changes if c.is_breaking and c.is_accepted)),
        Section("Not breaking", lines(c for c in changes if not (c.is_breaking or c.is_drift))),
        Section("From sources that differ from the baseline", lines(c for c in changes if c.is_drift)),
        Section("New", _items(table.label for table in comparison.new)),
        Section("Not compared", _items([*not_compared, *comparison.blind_spots])),
        Section("SQL not checked by the warehouse", _items(table.label for table in comparison.unchecked)),
    ]
    commands = [
        f"dbt build {'--full-refresh ' * each.is_full_refresh}--select {shlex.join(each.selectors)}"
        for each in comparison.commands
    ]
    return Layout(
        _verdict(comparison),
        sections,
        legend=legend(change.impact for change in changes),
        commands=Section(
            "To deploy it, run in this order" if refreshed else "To rebuild only what can differ",
            _items(commands),
            is_folded=not refreshed,
        ),
        emoji=_emoji(comparison),
    )


def _items(texts: Iterable[str]) -> list[IndentedLine]:
    return [(1, text) for text in texts]


def _emoji(comparison: Comparison) -> str:
    if comparison.is_breaking or comparison.has_spread:
        return ":x:"
    needs_care = comparison.not_compared or comparison.unchecked or comparison.full_refresh
    return ":warning:" if needs_care else ":white_check_mark:"


def _verdict(comparison: Comparison) -> str:
    breaks = sum(change.is_breaking and not change.is_accepted for change in comparison.changes)
    accepted = sum(change.is_breaking and change.is_accepted for change in comparison.changes)
    drift = sum(change.is_drift for change in comparison.changes)
    others = len(comparison.changes) - breaks - accepted - drift
    facts = [f"{count(comparison.compared, 'table')} compared with the baseline"]
    if comparison.not_compared:
        facts.append(f"{len(comparison.not_compared):,} not compared")
    if comparison.unchecked:
        facts.append(f"the SQL of {len(comparison.unchecked):,} not checked")
    if accepted:
        facts.append(count(accepted, "accepted break"))
    if others:
        facts.append(count(others, "other change" if breaks or accepted else "change"))
    if drift:
        facts.append(f"{count(drift, 'difference')} from sources")
    if not (comparison.changes or comparison.not_compared or comparison.new):
        facts.append("no change")

    if breaks:
        start = count(breaks, "breaking change")
    elif comparison.not_compared:
        start = "Not known whether anything breaks"
    elif comparison.unchecked:
        start = "Lineage shows no break"
    else:
        start = "No other breaking change" if accepted else "No breaking change"
    if comparison.full_refresh and not breaks:
        start = f"--full-refresh must be run. {start}"
    if spreading := sum(not each.is_accepted for each in comparison.spread or ()):
        start = f"Tagged data spreads to {count(spreading, 'column')}. {start}"
    return f"{start}: {', '.join(facts)}"


def change_lines(change: Change, project: str | None) -> Iterator[IndentedLine]:
    impact = change.impact
    text = described(impact.table, impact.column, change.kind, change.before, change.after)
    if change.reason:
        text += f": {change.reason}"
    elif change.keeps_type:
        text += " in its query, though the table keeps its type"
    if impact.is_breaking and change.kind in _READ_BY:
        text = (text.rstrip(".") + "." if change.kind is ChangeKind.INVALID else text) + _READ_BY[change.kind]
    elif impact.is_breaking:
        text += ", and is used by" if change.is_breaking else ", which reaches"
    yield 1, text
    yield from use_lines(impact, 2, project)


def described(table: Table, column: str | None, kind: ChangeKind, before: str | None, after: str | None) -> str:
    if kind is ChangeKind.CHANGED:
        what = "has a new expression" if column else "has new logic for its rows"
    elif kind in (ChangeKind.MISSING, ChangeKind.INVALID, ChangeKind.NEW):
        what = f"is {kind}"
    else:
        what = "widened" if column and before and after and types.widens(before, after) else str(kind)
    return with_note(f"{column_name(table.label, column)} {what}", " -> ".join(filter(None, (before, after))))


def as_json(comparison: Comparison) -> Json:
    """Return the comparison as JSON. Programs read it, so fields may only be added."""
    spread = [
        {"tag": each.tag, "table": table_json(each.table), "column": each.column, "accepted": each.is_accepted}
        for each in comparison.spread or ()
    ]
    return {
        "compared": comparison.compared,
        "changes": list(map(_change_json, comparison.changes)),
        "new": list(map(table_json, comparison.new)),
        "not_compared": [table_json(each.table) | {"reason": each.reason} for each in comparison.not_compared],
        "unchecked": list(map(table_json, comparison.unchecked)),
        "rebuild": comparison.rebuild,
        "full_refresh": comparison.full_refresh,
        "blind_spots": comparison.blind_spots,
        **({} if comparison.spread is None else {"spread": spread}),
        "breaking": comparison.is_breaking,
    }


def _change_json(change: Change) -> Json:
    readers = [{"name": each.name, "type": each.type, "node": each.unique_id} for each in change.impact.other_readers]
    return impact_json(change.impact) | {
        "change": change.kind,
        "before": change.before,
        "after": change.after,
        "other_readers": readers,
        "reason": change.reason,
        "breaking": change.is_breaking,
        "accepted": change.is_accepted,
        "drift": change.is_drift,
    }
