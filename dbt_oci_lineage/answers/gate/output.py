"""What a comparison prints: as text, as Markdown for a pull request's comment, or as JSON."""

import shlex
from collections.abc import Iterable, Sequence

from dbt_oci_lineage.answers.gate import review
from dbt_oci_lineage.answers.gate.causes import causes
from dbt_oci_lineage.answers.gate.comparison import Change, ChangeKind, Comparison
from dbt_oci_lineage.answers.graph.model import Table
from dbt_oci_lineage.answers.impact.layout import BREAKING, IndentedLine, Layout, Section
from dbt_oci_lineage.answers.impact.output import column_name, impact_json, legend, table_json, with_note
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.util.text import count, some

_MOST_LINES = 6  # of a section that holds no break and no removal, in text
_REMOVALS = (ChangeKind.REMOVED, ChangeKind.DROPPED)


def page(comparison: Comparison) -> Layout:
    every = causes(comparison.changes)
    breaks = sorted(
        (each for each in every if each.breaks), key=lambda each: each.change.kind is not ChangeKind.INVALID
    )
    accepted = [each for each in every if each.is_accepted]
    rest = [each for each in every if not (each.breaks or each.is_accepted)]
    drift = [each for each in rest if each.change.is_drift]
    removals = [each for each in rest if each.change.kind in _REMOVALS and not each.change.is_drift]
    others = [each for each in rest if each.change.kind not in _REMOVALS and not each.change.is_drift]
    spread = [
        with_note(f"{column_name(each.table.label, each.column)} gets tag:{each.tag}", "accepted" * each.is_accepted)
        for each in comparison.spread or ()
    ]
    refreshed = dict.fromkeys(change.impact.table.label for change in comparison.changes if change.needs_full_refresh)
    not_compared = [
        *(f"{each.table.label}: {each.reason}" for each in comparison.not_compared),
        *comparison.blind_spots,
    ]
    sections = [
        Section(BREAKING, review.in_full(breaks, comparison.project), is_folded=False, names=review.names(breaks)),
        Section("Needs --full-refresh", _items(refreshed), is_folded=False),
        Section("Tagged data", _items(spread), is_folded=not comparison.has_spread),
        Section("Accepted", review.in_full(accepted, comparison.project), names=review.names(accepted)),
        Section("Removed, and not breaking", review.removals(removals), is_folded=False, names=review.names(removals)),
        Section("Not compared", _items(not_compared), most=_MOST_LINES),
        Section("Not breaking", review.in_brief(others, comparison.incremental), most=_MOST_LINES),
        Section("From sources that differ from the baseline", review.in_brief(drift, ()), most=_MOST_LINES),
        _in_one_line("New", comparison.new),
        _in_one_line("SQL not checked by the warehouse", comparison.unchecked),
    ]
    commands = [
        f"dbt-oci build {'--full-refresh ' * each.is_full_refresh}--select {shlex.join(each.selectors)}"
        for each in comparison.commands
    ]
    title = "To deploy it, run in this order" if refreshed else "To rebuild only what can differ"
    return Layout(
        _verdict(comparison, len(breaks), len(accepted), len(removals) + len(others), len(drift)),
        sections,
        legend=legend(change.impact for cause in (*breaks, *accepted) for change in cause.changes),
        commands=Section(title, _items(commands), is_folded=not refreshed),
        emoji=_emoji(comparison),
    )


def _in_one_line(title: str, tables: Sequence[Table]) -> Section:
    labels = [table.label for table in tables]
    return Section(title, _items([some(labels, 10)] if labels else []), names=labels)


def _items(texts: Iterable[str]) -> list[IndentedLine]:
    return [(1, text) for text in texts]


def _emoji(comparison: Comparison) -> str:
    if comparison.is_breaking or comparison.has_spread:
        return ":x:"
    needs_care = comparison.not_compared or comparison.unchecked or comparison.full_refresh
    return ":warning:" if needs_care else ":white_check_mark:"


def _verdict(comparison: Comparison, breaks: int, accepted: int, others: int, drift: int) -> str:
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
