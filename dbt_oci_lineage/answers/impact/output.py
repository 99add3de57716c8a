"""What `impact` prints about a name or a tag. In JSON, fields are only ever added."""

from collections.abc import Iterable, Iterator
from itertools import chain

from dbt_oci_lineage.answers.graph.model import Ending, Table
from dbt_oci_lineage.answers.impact.layout import IndentedLine, Layout, Section
from dbt_oci_lineage.answers.impact.reach import ROWS, SQL, UNKNOWN, Impact, Step, Use, Whole
from dbt_oci_lineage.answers.impact.tags import Holder, How, Spread
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.util.text import count

_WHOLE = {ROWS: "any row", UNKNOWN: "perhaps any column", SQL: "named in its SQL"}
_MEANINGS = {
    ROWS: "it joins, filters, groups or sorts by what changed, or reads a table whose rows may differ.",
    UNKNOWN: "it has no column lineage, as with a Python model or one that has no events, or reads such a table.",
    SQL: "its SQL names the column, so its query would fail, though none of its own columns comes from it.",
}
_ENDINGS: dict[Ending | None, str] = {
    Ending.CONSTANT: "It is a constant.",
    Ending.NO_COLUMN: "It is computed from no column.",
    Ending.NOT_KNOWN: "Its origin is not known, because {}.",
}
_CYCLE = "These columns are made only from one another, so where their values first came from is not known."
_HOW = {
    How.TAGGED: "tagged",
    How.VALUE: "",
    How.UNKNOWN: _WHOLE[UNKNOWN],
    How.CONDITION: "in a condition",
    How.MASKED: "masked",
}


def page(answer: Impact | Spread) -> Layout:
    if isinstance(answer, Spread):
        return _of_tag(answer)
    name = column_name(answer.table.label, answer.column)
    if answer.upstream is None:
        return _downstream(name, answer)
    made_from = f"is made from {count(len(answer.upstream), 'table')}" if answer.upstream else "has nothing upstream."
    if not answer.upstream and answer.column and answer.steps[0].making.ending in (Ending.ROWS, Ending.NOT_KNOWN):
        is_known = answer.steps[0].making.ending is Ending.ROWS
        made_from = "is made from rows, and from no column" if is_known else "has no known origin"
    if not answer.steps:  # an exposure
        lines = [(1, use.table.label) for use in answer.upstream]
        return Layout(f"{name} ({answer.table.kind}) {made_from}", [Section("", lines)])
    is_closed = answer.column and all(step.origins and step.column for step in answer.steps)
    sections = [Section("", [*chain(*map(_step, answer.steps)), *([(1, _CYCLE)] if is_closed else [])])]
    if answer.is_breaking:  # `+NAME+`
        below = _downstream(name, answer)
        return Layout(f"{name} {made_from}", [*sections, Section(below.verdict, below.sections[0].lines)], below.legend)
    return Layout(f"{name} {made_from}", sections)


def legend(impacts: Iterable[Impact]) -> list[str]:
    return _explained({use.whole for impact in impacts for use in impact.uses if impact.column})


def use_lines(impact: Impact, depth: int, project: str | None = None) -> Iterator[IndentedLine]:
    # A table that is not of this `project` is named with its own, and with its owners.
    for use in impact.uses:
        table, whole = use.table, _WHOLE[use.whole] if use.whole else ""
        name = table.label
        if project and table.project not in (None, project):
            owners = f", owned by {', '.join(table.owners)}" if table.owners else ""
            name = with_note(name, f"project {table.project}{owners}")
        parts = "; ".join(filter(None, (", ".join(use.columns), whole))) if impact.column else ""
        yield depth, f"{name}: {parts}" if parts else name
    yield from ((depth, f"{each.name} ({each.type})") for each in impact.other_readers)
    yield from _readers(impact, depth)


def with_note(text: str, note: str) -> str:
    return f"{text} ({note})" if note else text


def column_name(table: str, column: str | None) -> str:
    return f"{table}.{column}" if column else table


def _explained(words: set[Whole | None]) -> list[str]:
    return [f'"{_WHOLE[word]}": {meaning}' for word, meaning in _MEANINGS.items() if word in words]


def _of_tag(spread: Spread) -> Layout:
    def notes(holder: Holder) -> str:
        return ", ".join(filter(None, (_HOW[holder.how], "left behind" * holder.table.is_leftover)))

    lines = [(1, with_note(column_name(each.table.label, each.column), notes(each))) for each in spread.holders]
    tables = count(len({holder.table.id for holder in spread.holders}), "table")
    verdict = f"tag:{spread.tag} is in {count(len(lines), 'column')} of {tables}"
    words = _explained({UNKNOWN for holder in spread.holders if holder.how is How.UNKNOWN})
    lost, same = (
        [(1, column_name(table.label, name)) for table, name in each] for each in (spread.lost, spread.same_values)
    )
    if lost:
        verdict += f", and no longer covers {count(len(lost), 'column')}"
    sections = [
        Section("", [*lines, *_readers(spread, 1)]),
        Section(
            "Tagged in YAML, but not in the table. If one was renamed, its values are not followed",
            lost,
            is_folded=False,
        ),
        Section("Not tagged, but copied from the same origin as a tagged column", same),
    ]
    return Layout(verdict, sections, words)


def _downstream(name: str, impact: Impact) -> Layout:
    if not impact.is_breaking:
        return Layout(f"Nothing is downstream of {name}.", [])
    parts = [count(len(impact.uses), "table")]
    if impact.metrics:
        parts.append(f"{count(len(impact.metrics), 'part')} of the semantic layer")
    verdict = f"{name} reaches {', '.join(parts)} and {count(len(impact.exposures), 'exposure')}"
    return Layout(verdict, [Section("", list(use_lines(impact, 1)))], legend([impact]))


def _step(step: Step) -> Iterator[IndentedLine]:
    table = step.table
    place = table.kind if table.name == table.label else f"{table.kind} {table.name}"
    if table.file and table.kind != "source":
        place = table.file
    yield 1, f"{column_name(table.label, step.column)} ({place})"
    for each in step.making.expressions:
        text = f"{each.name or step.column} = {each.text}"
        yield 2, text if each.file in (None, table.file) else f"{text} (in {each.file})"
    if step.making.ending is Ending.ROWS or step.origins:
        yield 2, f"from {step.making.why if step.making.ending is Ending.ROWS else ', '.join(step.origins)}"
    elif step.making.ending in _ENDINGS:
        yield 2, _ENDINGS[step.making.ending].format(step.making.why)
    elif table.node_id.is_buildable and table.kind != "seed" and not table.has_column_lineage:
        yield 2, "Its origin is not known, because the table has no column lineage."


def _readers(answer: Impact | Spread, depth: int) -> Iterator[IndentedLine]:
    return ((depth, f"{each.name} ({each.type or 'exposure'})") for each in (*answer.metrics, *answer.exposures))


def as_json(answer: Impact | Spread) -> Json:
    content = impact_json(answer) if isinstance(answer, Impact) else _spread_json(answer)
    return content | {"breaking": answer.is_breaking}


def table_json(table: Table) -> Json:
    return {"name": table.name, "namespace": table.namespace, "node": table.node}


def impact_json(impact: Impact) -> Json:
    def use(each: Use) -> Json:
        whose = {"project": each.table.project, "owners": each.table.owners}
        return table_json(each.table) | {"columns": each.columns, "whole": each.whole} | whose

    content: Json = {
        "table": table_json(impact.table),
        "column": impact.column,
        "downstream": list(map(use, impact.uses)),
    }
    content |= _readers_json(impact)
    if impact.upstream is not None:
        content["upstream"] = list(map(use, impact.upstream))
    return content


def _spread_json(spread: Spread) -> Json:
    columns = [
        {"table": table_json(h.table), "column": h.column, "how": h.how.name.lower(), "masked": h.how is How.MASKED}
        for h in spread.holders
    ]
    lost, same = (
        [{"table": table_json(t), "column": name} for t, name in each] for each in (spread.lost, spread.same_values)
    )
    return {"tag": spread.tag, "columns": columns, "lost": lost, "same_values": same, **_readers_json(spread)}


def _readers_json(answer: Impact | Spread) -> Json:
    def reader(each: Exposure) -> Json:
        return {name: value for name in ("name", "type", "url") if (value := getattr(each, name))}

    return {"exposures": list(map(reader, answer.exposures)), "metrics": list(map(reader, answer.metrics))}
