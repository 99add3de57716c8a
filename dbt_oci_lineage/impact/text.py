"""What `impact` prints for people: as text, or as Markdown for a pull request's comment."""

import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from dbt_oci_lineage.graph.model import is_built
from dbt_oci_lineage.impact.changes import Change, Comparison
from dbt_oci_lineage.impact.faults import Kind
from dbt_oci_lineage.impact.reach import ROWS, SQL, UNKNOWN, Impact, Step, Whole
from dbt_oci_lineage.impact.tags import How, Spread
from dbt_oci_lineage.util.text import count, markdown

Line = tuple[int, str]  # with its depth

_WHOLE = {ROWS: "any row", UNKNOWN: "perhaps any column", SQL: "named in its SQL"}
_MEANINGS = {
    ROWS: "it joins, filters, groups or sorts by what changed, or reads a table whose rows may differ.",
    UNKNOWN: "it has no column lineage, as with a Python model or one that has no events, or reads such a table.",
    SQL: "its SQL names the column, so its query would fail, though none of its own columns comes from it.",
}
_READ_BY = {
    Kind.MOVED: ", and its old name is still read by",
    Kind.MISSING: ", and is needed by",
    Kind.REORDERED: ", in",
}
_HOW = {
    How.TAGGED: "tagged",
    How.VALUE: "",
    How.UNKNOWN: _WHOLE[UNKNOWN],
    How.CONDITION: "in a condition",
    How.MASKED: "masked",
}
_BREAKING = "Breaking"
_SHOWN = 5  # lines under one change, before the rest are folded
_MOST_CHARACTERS = 10_000  # of a section. A comment on GitHub holds 65,536.


class Section(NamedTuple):
    title: str
    lines: list[Line]
    is_folded: bool = True


class Page(NamedTuple):
    verdict: str
    sections: list[Section]
    words: Iterable[Whole | None] = ()  # that need explaining
    command: str = ""


def as_text(found: Impact | Spread | Comparison) -> str:
    page = _page(found)
    lines = [page.verdict]
    for title, body, _ in (section for section in page.sections if section.lines):
        if title:
            lines += ["", f"{title}:"]
        lines += ["  " * depth + " ".join(text.split()) for depth, text in body]
    if page.command:
        lines += ["", "To rebuild only what can differ:", f"  {page.command}"]
    legend = _legend(page)
    return "\n".join([*lines, *([""] if legend else []), *legend])


def as_markdown(found: Impact | Spread | Comparison) -> str:
    page = _page(found)
    mark = ""
    if isinstance(found, Comparison):
        mark = ":x: " if found.is_breaking or found.has_spread else ":white_check_mark: "
    blocks = [f"**{mark}{markdown(page.verdict)}**"]
    for title, body, is_folded in (section for section in page.sections if section.lines):
        items = _items(body)
        total = sum(depth == 1 for depth, _ in body)
        if title and is_folded:
            blocks.append(_folded(f"{title} ({total:,})", items))
        elif title and title != _BREAKING:  # which the verdict has just said
            blocks += [f"{title}:", items]
        else:
            blocks.append(items)
    if page.command and len(page.command) < _MOST_CHARACTERS:
        fence = "```" + max(re.findall("`*", page.command))
        blocks.append(_folded("To rebuild only what can differ", f"{fence}sh\n{page.command}\n{fence}"))
    return "\n\n".join([*blocks, *(f"<sub>{line}</sub>" for line in _legend(page))])


def _items(body: list[Line]) -> str:
    """A long list under an item is folded, and is cut short before any item is."""
    groups: list[tuple[str, list[str]]] = []
    for depth, text in body:
        if depth == 1:
            groups.append((f"- {markdown(text)}", []))
        else:
            groups[-1][1].append(f"  - {markdown(text)}")
    for most in (200, 20, _SHOWN):
        lines = [line for item, below in groups for line in (item, *_below(below, most))]
        if sum(map(len, lines)) + len(lines) <= _MOST_CHARACTERS:
            return "\n".join(lines)
    return _bounded([f"{item} {len(below):,} more" if below else item for item, below in groups])


def _below(lines: list[str], most: int) -> list[str]:
    if len(lines) <= _SHOWN + 2:
        return lines
    rest = [f"  - {len(lines) - most:,} more, which `--format text` shows"] if len(lines) > most else []
    summary = f"  <details><summary>{len(lines) - _SHOWN:,} more</summary>"
    return [*lines[:_SHOWN], "", summary, "", *lines[_SHOWN:most], *rest, "", "  </details>", ""]


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _bounded(lines: list[str]) -> str:
    kept = "\n".join(lines)
    if len(kept) <= _MOST_CHARACTERS:
        return kept
    shown = kept[:_MOST_CHARACTERS].split("\n")[:-1]
    return "\n".join([*shown, f"- {count(len(lines) - len(shown), 'more line')}, which `--format text` shows"])


def _legend(page: Page) -> list[str]:
    used = set(page.words)
    return [f'"{_WHOLE[word]}": {meaning}' for word, meaning in _MEANINGS.items() if word in used]


def _page(found: Impact | Spread | Comparison) -> Page:
    if isinstance(found, Comparison):
        return _comparison(found)
    if isinstance(found, Spread):
        lines = [(1, _with_note(_name(h.table.label, h.column), _HOW[h.how])) for h in found.holders]
        tables = count(len({holder.table.id for holder in found.holders}), "table")
        verdict = f"tag:{found.tag} is in {count(len(lines), 'column')} of {tables}"
        words = [UNKNOWN for holder in found.holders if holder.how is How.UNKNOWN]
        return Page(verdict, [Section("", [*lines, *_readers(found, 1)])], words)
    name = _name(found.table.label, found.column)
    if found.upstream is None:
        return _downstream(name, found)
    made_from = f"is made from {count(len(found.upstream), 'table')}" if found.upstream else "has nothing upstream."
    if not found.steps:  # an exposure
        lines = [(1, use.table.label) for use in found.upstream]
        return Page(f"{name} ({found.table.kind}) {made_from}", [Section("", lines)])
    sections = [Section("", list(chain(*map(_step, found.steps))))]
    if found.is_breaking:  # `+NAME+`
        below = _downstream(name, found)
        return Page(f"{name} {made_from}", [*sections, Section(below.verdict, below.sections[0].lines)], below.words)
    return Page(f"{name} {made_from}", sections)


def _downstream(name: str, found: Impact) -> Page:
    if not found.is_breaking:
        return Page(f"Nothing is downstream of {name}.", [])
    parts = [count(len(found.uses), "table")]
    if found.metrics:
        parts.append(f"{count(len(found.metrics), 'part')} of the semantic layer")
    verdict = f"{name} reaches {', '.join(parts)} and {count(len(found.exposures), 'exposure')}"
    return Page(verdict, [Section("", list(_uses(found, 1)))], _words(found))


def _step(step: Step) -> Iterator[Line]:
    table = step.table
    place = table.kind if table.name == table.label else f"{table.kind} {table.name}"
    if table.file and table.kind != "source":
        place = table.file
    yield 1, f"{_name(table.label, step.column)} ({place})"
    for text, file in step.expressions:
        yield 2, f"= {text}" if file in (None, table.file) else f"= {text} (in {file})"
    if step.origins:
        yield 2, f"from {', '.join(step.origins)}"
    elif is_built(table.node) and table.kind != "seed" and not table.has_column_lineage:
        yield 2, "Its origin is not known, because the table has no column lineage."


def _comparison(found: Comparison) -> Page:
    breaks = [change for change in found.changes if change.is_breaking and not change.is_accepted]
    accepted = [change for change in found.changes if change.is_breaking and change.is_accepted]
    others = [change for change in found.changes if not change.is_breaking]
    facts = [f"{count(found.compared, 'table')} compared with the baseline"]
    if found.not_compared:
        facts.append(f"{len(found.not_compared):,} not compared")
    if accepted:
        facts.append(count(len(accepted), "accepted break"))
    if others:
        facts.append(count(len(others), "other change" if breaks or accepted else "change"))
    if not found.changes:
        facts.append("no change")
    verdict = f"{count(len(breaks), 'breaking change') if breaks else 'No breaking change'}: {', '.join(facts)}"
    not_compared = [(1, f"{each.table.label}: {each.reason}") for each in found.not_compared]
    not_compared += [(1, text) for text in found.blind_spots]
    spread = []
    for each in found.spread or ():
        text = f"{_name(each.table.label, each.column)} gets tag:{each.tag}"
        spread.append((1, f"{text} (accepted)" if each.is_accepted else text))
    if spreading := sum(not each.is_accepted for each in found.spread or ()):
        verdict = f"Tagged data spreads to {count(spreading, 'column')}. {verdict}"
    refresh = shlex.join(node.split(".", 2)[2] for node in found.full_refresh)
    sections = [
        Section(_BREAKING, list(chain(*map(_change, breaks))), is_folded=False),
        Section(
            "Needs --full-refresh", [(1, f"dbt build --full-refresh --select {refresh}")] if refresh else [], False
        ),
        Section("Tagged data", spread, is_folded=not found.has_spread),
        Section("Accepted", list(chain(*map(_change, accepted)))),
        Section("Not breaking", list(chain(*map(_change, others)))),
        Section("New", [(1, table.label) for table in found.new]),
        Section("Not compared", not_compared),
    ]
    command = f"dbt build --select {shlex.join(found.selectors)}" if found.selectors else ""
    return Page(verdict, sections, chain(*(_words(change.impact) for change in found.changes)), command)


def _with_note(text: str, note: str) -> str:
    return f"{text} ({note})" if note else text


def _change(change: Change) -> Iterator[Line]:
    impact, types = change.impact, " -> ".join(filter(None, (change.before, change.after)))
    text = _with_note(f"{_name(impact.table.label, impact.column)} {_what(change)}", types)
    if change.reason:
        text += f": {change.reason}"
    elif change.keeps_type:
        text += " in its query, though the table keeps its type"
    if impact.is_breaking and change.kind in _READ_BY:
        text += _READ_BY[change.kind]
    elif impact.is_breaking:
        text += ", and is used by" if change.is_breaking else ", which reaches"
    yield 1, text
    yield from _uses(impact, 2)


def _what(change: Change) -> str:
    if change.kind is Kind.CHANGED:
        return "has a new expression" if change.impact.column else "has new logic for its rows"
    if change.kind is Kind.MISSING:
        return "is missing"
    return "widened" if change.is_widening else str(change.kind)


def _uses(impact: Impact, depth: int) -> Iterator[Line]:
    for use in impact.uses:
        whole = _WHOLE[use.whole] if use.whole and impact.column else ""
        parts = "; ".join(filter(None, (", ".join(use.columns), whole))) if impact.column else ""
        yield depth, f"{use.table.label}: {parts}" if parts else use.table.label
    yield from ((depth, f"{each.name} ({each.type})") for each in impact.other_readers)
    yield from _readers(impact, depth)


def _words(impact: Impact) -> list[Whole | None]:
    return [use.whole for use in impact.uses if impact.column]


def _readers(found: Impact | Spread, depth: int) -> Iterator[Line]:
    return ((depth, f"{each.name} ({each.type or 'exposure'})") for each in (*found.metrics, *found.exposures))


def _name(table: str, column: str | None) -> str:
    return f"{table}.{column}" if column else table
