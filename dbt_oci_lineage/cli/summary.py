"""The few lines that follow dbt's output."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_oci_lineage.cli import messages
from dbt_oci_lineage.publish.report import Counts, LeftOut, RunReport
from dbt_oci_lineage.settings.keys import HOW_TO_SET_IDS, Settings, unknown_targets
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.files import short
from dbt_oci_lineage.util.text import count, markdown, some

if TYPE_CHECKING:
    from dbt_oci_lineage.catalog.outbox.receipt import Receipt

SummaryLine = tuple[str, bool]  # its text, and whether it is a warning
_MAX_NAMED = 5
_MAX_PROBLEMS = 10


def show(report: RunReport, more: Iterable[SummaryLine] = ()) -> None:
    lines = [
        *((text, True) for text in (*report.settings.problems, *report.errors)),
        *_capped(report.faults),
        *_built(report),
        *_sent(report),
        *_changed(report),
        *((text, True) for text in report.warnings),
        *more,
    ]
    say(lines)
    if step_summary := os.getenv("GITHUB_STEP_SUMMARY"):
        items = ""
        for text, is_warning in lines:
            mark = ":warning: " if is_warning else ""
            items += f"- {mark}{markdown(messages.printable(text))}\n"
        with contextlib.suppress(OSError), Path(step_summary).open("a", encoding="utf-8") as file:
            file.write(f"\n### dbt-oci lineage\n\n{items}\n")


def say(lines: Iterable[SummaryLine]) -> None:
    for text, is_warning in lines:
        messages.say(text, is_warning=is_warning)


def show_problems(problems: Sequence[str]) -> None:
    say(_capped(problems))


def _capped(problems: Sequence[str]) -> Iterator[SummaryLine]:
    yield from ((text, True) for text in problems[:_MAX_PROBLEMS])
    if len(problems) > _MAX_PROBLEMS:
        yield f"{len(problems) - _MAX_PROBLEMS:,} more problems are not shown.", True


def delivered(receipt: "Receipt", *, counts_apart: bool = True) -> Iterator[SummaryLine]:
    is_explained = receipt.problem or receipt.rejected or receipt.waiting or receipt.unchanged or receipt.held
    if receipt.accepted or not is_explained:
        yield _accepted(receipt, counts_apart=counts_apart), False
    if receipt.unchanged:
        yield f"Skipped {count(receipt.unchanged, 'unchanged job')}, which the catalog already has.", False
    yield from ((text, True) for text in receipt.held_back)
    if receipt.problem:
        yield receipt.problem, True
    if receipt.waiting:
        outbox = f"shared state {receipt.shared_state}" if receipt.shared_state else "the outbox"
        retry = "The next run will try again, or you can run `dbt-oci outbox flush`"
        yield f"Saved {count(receipt.waiting, 'undelivered event')} in {outbox}. {retry}.", True
    if receipt.unsaved:
        fix = "To try again, publish the events' file, as in `dbt-oci publish target/openlineage.jsonl`"
        yield f"{count(receipt.unsaved, 'event')} could be neither sent nor saved. {fix}.", True
    for entry in receipt.rejected[:_MAX_NAMED]:
        request = f" (opc-request-id {entry.request_id})" if entry.request_id else ""
        yield f"Rejected: {entry.job_name}. {entry.reason}{request}", True
    if receipt.rejected:
        fix = "After a fix, run `dbt-oci outbox flush --rejected`"
        yield f"Saved {count(len(receipt.rejected), 'rejected event')} in the outbox. {fix}.", True


def _accepted(receipt: "Receipt", *, counts_apart: bool) -> str:
    events = count(receipt.accepted, "event")
    if counts_apart and receipt.earlier:
        events = f"{count(receipt.accepted - receipt.earlier, 'event')}, and {receipt.earlier:,} from earlier runs,"
    if receipt.is_sandbox:
        return f"Sent {events} to the sandbox, a stand-in for the catalog on this machine. Nothing went to OCI."
    if not receipt.accepted:
        return "There were no events to send to the catalog."
    return f"The catalog accepted {events} for import into data asset {receipt.to.data_asset_key}."


def excluded(report: RunReport) -> Iterator[SummaryLine]:
    if report.excluded_tables:
        yield f"The `exclude` setting kept {count(report.excluded_tables, 'table')} out of what was sent.", False
    if withheld := sorted(report.withheld.items(), key=lambda item: (-item[1], item[0])):
        texts, names = count(sum(report.withheld.values()), "text"), some([f"{name} ({n:,})" for name, n in withheld])
        yield f"`exclude` withheld {texts}, such as descriptions and SQL, that mention these names: {names}.", False


def synced(report: RunReport, *, retires: bool) -> Iterator[SummaryLine]:
    if withdrawn := report.withdrawn_jobs:
        yield f"Retiring {count(len(withdrawn), 'job')} that named excluded tables: {some(withdrawn, 3)}.", False
    if not report.stale_jobs:
        return
    jobs = f"{count(len(report.stale_jobs), 'job')} of deleted or moved models: {some(report.stale_jobs, 3)}"
    if retires:
        yield f"Retiring {jobs}.", False
    else:
        yield f"The catalog still has {jobs}. To remove their lineage, run `dbt-oci sync --retire`.", False


def how_to_publish(settings: Settings) -> str:
    if targets := [name for name, route in settings.routes.items() if name and route]:
        names = ", ".join(targets)
        return f"Only targets {names} publish." if len(targets) > 1 else f"Only target {names} publishes."
    return f"{HOW_TO_SET_IDS} To try it, add --oci-sandbox."


def _built(report: RunReport) -> Iterator[SummaryLine]:
    counts = report.counts
    if report.events_file is None and not counts.tables:
        return
    parts = [f"the lineage of {count(counts.tables, 'table')}"] if counts.tables or not counts.checks else []
    if counts.columns:
        parts.append(f"{count(counts.columns, 'column')} ({counts.traced:,} traced to their origins)")
    if counts.checks:
        parts.append(count(counts.checks, "test result"))
    unbuilt = [f"{counts.failed:,} failed or stopped"] if counts.failed else []
    unbuilt += [f"{number:,} {status}" for status, number in report.not_run.items()]
    where = f" in {short(report.events_file)}" if report.events_file else ""
    not_built = f" Not built: {', '.join(unbuilt)}." if unbuilt else ""
    yield f"Recorded {', '.join(parts)}{where}.{not_built}", False
    yield from _left_out(counts, report.left_out)
    yield from excluded(report)
    for unique_id, reason in list(report.gaps.items())[:_MAX_NAMED]:
        yield f"No column lineage for {unique_id}. {reason}", True
    if len(report.gaps) > _MAX_NAMED:
        nodes = count(len(report.gaps), "node")
        yield f"In all, {nodes} have no column lineage. Each one's extractionError facet gives the reason.", True


def _left_out(counts: Counts, left_out: LeftOut) -> Iterator[SummaryLine]:
    unknown = []
    if counts.tables_without_columns:
        unknown.append(f"all the columns of {count(counts.tables_without_columns, 'table')}")
    if left_out.untraced:
        unknown.append(f"the origin of {count(left_out.untraced.total(), 'column reference')}")
    if left_out.unread:
        unknown.append(
            f"what {count(left_out.unread.total(), 'statement')} of hooks, operations or materializations wrote"
        )
    if unknown:
        nodes = sorted(left_out.untraced | left_out.unread)
        where = f" See {some(nodes)}." if nodes else ""
        yield f"Could not work out {' or '.join(unknown)}, so the lineage leaves that out.{where}", False
    if counts.empty_passes:
        why = "because under --empty or --sample a test does not read all of its table's rows"
        yield f"Did not record {count(counts.empty_passes, 'passing test')}, {why}.", False
    if absent := dict(sorted(left_out.absent)):
        tables, names = count(len(absent), "table"), some([f"{table} (in {node})" for table, node in absent.items()], 3)
        yield f"Skipped {tables} that the SQL names but the warehouse does not list: {names}.", False
    if counts.inferred:
        cost = f", which left {count(counts.untyped, 'column')} without a type" if counts.untyped else ""
        yield (
            f"Columns were inferred for {count(counts.inferred, 'table')}{cost}. For exact ones, run `dbt-oci sync`.",
            False,
        )


def _changed(report: RunReport) -> Iterator[SummaryLine]:
    for source in report.changed_sources[:_MAX_NAMED]:
        columns = some([each.text for each in source.columns], 10)
        readers = f"It is read by {count(source.readers, 'model')}"
        is_loss = any(each.change != "added" for each in source.columns)
        yield f"The source {source.name} has changed since the last run: {columns}. {readers}.", is_loss
    if more := [source.name for source in report.changed_sources[_MAX_NAMED:]]:
        yield f"These sources have changed too: {some(more)}.", True
    if deleted := report.deleted_models:
        models = f"{count(len(deleted), 'deleted model')}: {some(deleted)}"
        yield f"The catalog still has {models}. To remove that lineage, run `dbt-oci sync --retire`.", False


def _sent(report: RunReport) -> Iterator[SummaryLine]:
    if report.receipts:
        yield from (line for receipt in report.receipts for line in delivered(receipt))
        if (broken := report.counts.broken_checks) and EventType.FAIL not in report.settings.event_types:
            tests = count(broken, "test")
            yield f"Did not send {tests} whose query failed. To send errors too, add FAIL to event_types.", False
    elif report.events_file and report.settings.dry_run:
        yield "Nothing was sent, because dry_run is on.", False
    elif report.events_file and report.settings.problems:
        messages.suggest_no_settings()
        yield "Nothing was sent. Fix the settings, then run `dbt-oci send-events`.", True
    elif report.events_file:
        yield f"Nothing was sent to OCI, because this target has no catalog. {how_to_publish(report.settings)}", False
    for name, meant in report.misspelt_targets.items():
        yield f"{unknown_targets([name])} Did you mean {meant}?", True
    for forwarded in report.forwarded:
        text = f"Sent {count(forwarded.sent, 'event')} to OpenLineage's {forwarded.kind} transport"
        if forwarded.left:
            yield f"{text}, and could not send {forwarded.left:,}: {forwarded.problem}", True
        elif forwarded.problem:
            yield f"{text}, but {forwarded.problem}.", True
        else:
            yield f"{text}.", False
