"""An answer's lines, laid out as text, or as Markdown for a pull request's comment."""

from collections.abc import Sequence
from typing import NamedTuple

from dbt_oci_lineage.util.text import code_block, count, markdown

IndentedLine = tuple[int, str]  # with its depth

BREAKING = "Breaking"
_SHOWN = 5  # lines under one change, before the rest are folded
_MOST_CHARACTERS = 10_000  # of a section. A comment on GitHub holds 65,536.


class Section(NamedTuple):
    title: str
    lines: list[IndentedLine]
    is_folded: bool = True
    most: int | None = None  # lines in text
    names: Sequence[str] = ()  # what Markdown must name, even if it has no room for the lines


class Layout(NamedTuple):
    verdict: str
    sections: list[Section]
    legend: Sequence[str] = ()
    commands: Section = Section("", [])
    emoji: str = ""  # an emoji's code, for Markdown


def as_text(page: Layout) -> str:
    lines = [page.verdict]
    for title, body, _, most, _ in (section for section in (*page.sections, page.commands) if section.lines):
        if title:
            lines += ["", f"{title}:"]
        if most and len(body) > most:
            body = [*body[: most - 1], (1, f"{len(body) - most + 1:,} more, which `--format json` shows")]
        lines += ["  " * depth + " ".join(text.split()) for depth, text in body]
    return "\n".join([*lines, *([""] if page.legend else []), *page.legend])


def as_markdown(page: Layout) -> str:
    blocks = [f"**{f'{page.emoji} {markdown(page.verdict)}'.strip()}**"]
    for title, body, is_folded, _, names in (section for section in page.sections if section.lines):
        items = _items(body, names)
        total = len(names) or sum(depth == 1 for depth, _ in body)
        if title and is_folded:
            blocks.append(_folded(f"{markdown(title)} ({total:,})", items))
        elif title and title != BREAKING:  # which the verdict has just said
            blocks += [f"{markdown(title)}:", items]
        else:
            blocks.append(items)
    title, commands, is_folded, *_ = page.commands
    if commands and len(script := "\n".join(text for _, text in commands)) < _MOST_CHARACTERS:
        fenced = code_block(script, "sh")
        blocks.append(_folded(title, fenced) if is_folded else f"{title}:\n\n{fenced}")
    return "\n\n".join([*blocks, *(f"<sub>{line}</sub>" for line in page.legend)])


def _items(body: list[IndentedLine], names: Sequence[str]) -> str:
    # A long list under an item is folded, and is cut short before any item is.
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
    shown = _bounded([f"{item} {len(below):,} more" if below else item for item, below in groups])
    return f"{shown}\n- In all: {markdown(', '.join(names))}" if names and shown.endswith("shows") else shown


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
    return "\n".join([*shown, f"- {count(len(lines) - len(shown), 'more line')}, which `--format json` shows"])
