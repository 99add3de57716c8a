"""The few lines that follow dbt's output."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_oci_lineage.cli import messages
from dbt_oci_lineage.errors import count
from dbt_oci_lineage.pipeline.summary import Summary
from dbt_oci_lineage.report.text import markdown

if TYPE_CHECKING:
    from dbt_oci_lineage.catalog.delivery import Receipt

Line = tuple[str, bool]  # its text, and whether it is trouble
_NAMED = 5
_COMPLAINTS = 50


def show(summary: Summary) -> None:
    lines = [
        *((text, True) for text in (*summary.settings.problems, *summary.errors)),
        *_built(summary),
        *_sent(summary),
    ]
    say(lines)
    if step_summary := os.getenv("GITHUB_STEP_SUMMARY"):
        items = "".join(
            f"- {':warning: ' * is_trouble}{markdown(messages.printable(text))}\n" for text, is_trouble in lines
        )
        with contextlib.suppress(OSError), Path(step_summary).open("a", encoding="utf-8") as file:
            file.write(f"\n### dbt-oci lineage\n\n{items}\n")


def say(lines: Iterable[Line]) -> None:
    for line in lines:
        messages.say(*line)


def complain(complaints: list[str]) -> None:
    say((text, True) for text in complaints[:_COMPLAINTS])
    if len(complaints) > _COMPLAINTS:
        messages.say(f"{len(complaints) - _COMPLAINTS:,} more are not shown.", is_trouble=True)


def delivered(receipt: "Receipt") -> Iterator[Line]:
    where = f"data asset {receipt.to.data_asset_key}"
    where = "the sandbox, a stand-in on this machine. Nothing went to OCI" if receipt.is_sandbox else where
    if receipt.accepted or not (receipt.problem or receipt.rejected):
        yield f"{count(receipt.accepted, 'event')} accepted for import by {where}.", False
    if receipt.problem:
        yield receipt.problem, True
    if receipt.waiting:
        yield f"{count(receipt.waiting, 'event')} kept in the outbox, for the next run or `dbt-oci outbox flush`.", True
    if receipt.unsaved:
        yield f"{count(receipt.unsaved, 'event')} neither accepted nor stored. Send again with `dbt-oci publish`.", True
    for entry in receipt.rejected[:_NAMED]:
        request = f" (opc-request-id {entry.request_id})" if entry.request_id else ""
        yield f"Rejected: {entry.job_name}. {entry.reason}{request}", True
    if receipt.rejected:
        yield f"{count(len(receipt.rejected), 'rejected event')} set aside; see `dbt-oci outbox list`.", True


def _built(summary: Summary) -> Iterator[Line]:
    if summary.events_file is None and not summary.tables:
        return
    parts = [count(summary.tables, "table")] if summary.tables or not summary.checks else []
    parts += [f"{count(summary.columns, 'column')} ({summary.traced:,} with an origin)"] if summary.columns else []
    parts += [count(summary.checks, "check")] if summary.checks else []
    left_out = [f"{summary.failed:,} failed or stopped"] if summary.failed else []
    left_out += [f"{number:,} {status}" for status, number in summary.not_run.items()]
    where = f" in {_short(summary.events_file)}" if summary.events_file else ""
    yield f"Lineage of {', '.join(parts)}{where}." + (f" Not built: {', '.join(left_out)}." if left_out else ""), False
    unknown = [f"the full columns of {count(summary.tables_without_columns, 'table')}"] * bool(
        summary.tables_without_columns
    )
    unknown += [f"the origin of {count(summary.untraced, 'column reference')}"] * bool(summary.untraced)
    if unknown:
        yield f"Not known, so left out: {' and '.join(unknown)}.", False
    for unique_id, reason in list(summary.gaps.items())[:_NAMED]:
        yield f"No column lineage for {unique_id}. {reason}", True
    if len(summary.gaps) > _NAMED:
        yield (
            f"{count(len(summary.gaps), 'node')} in all have no column lineage; see their extractionError facets.",
            True,
        )


def _sent(summary: Summary) -> Iterator[Line]:
    if summary.receipt:
        yield from delivered(summary.receipt)
    elif summary.events_file and summary.settings.dry_run:
        yield "Nothing was sent, since dry_run is on.", False
    elif summary.events_file and summary.settings.problems:
        yield "Nothing was sent. Mend the settings, then run `dbt-oci send-events`.", True
    elif summary.events_file:
        yield "No catalog is set: put catalog_id and data_asset_key in dbt_oci.yml, or try --oci-sandbox.", False
    if forwarded := summary.forwarded:
        text = f"{count(forwarded.sent, 'event')} sent to OpenLineage's {forwarded.kind} transport"
        yield (
            (f"{text}, and {forwarded.left:,} not: {forwarded.problem}", True)
            if forwarded.problem
            else (f"{text}.", False)
        )


def _short(path: Path) -> Path:
    with contextlib.suppress(ValueError, OSError):
        return path.relative_to(Path.cwd())
    return path
