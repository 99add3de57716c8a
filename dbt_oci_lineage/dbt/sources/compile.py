"""The project as it stands, from `dbt compile` and the warehouse's columns. Nothing is built."""

import re
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from dbt_oci_lineage.dbt.command import SYNC
from dbt_oci_lineage.dbt.model import Ending, NodeResult, Outcome
from dbt_oci_lineage.dbt.runner.calls import Call, Calls
from dbt_oci_lineage.dbt.sources.live import RunningDbt
from dbt_oci_lineage.dbt.sources.parts import NodeResults, RunContext, RunPart, Source
from dbt_oci_lineage.events.secrets.masking import scrub_error
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line

NOTHING_SELECTED = "No model, seed or snapshot is selected."
REFUSED = "dbt-oci refused a statement: "  # the start of a model's error, which the reason follows
# The errors of dbt and its drivers under `--no-introspect`, which holds unless the observer turns it off.
_NO_CONNECTION = re.compile(r"(?i)connection (?:never acquired|already closed)|DPY-1001")


def compiling(dbt: RunningDbt, output: Callable[[], str]) -> Source:
    # `output` gives what dbt printed.
    return Source(dbt.project.settings, _parts(dbt, output), is_settled=False)


def began(dbt: RunningDbt, call: Call, output: Callable[[], str]) -> RunContext:
    """Raise UserError with the reason if dbt ended before it compiled anything."""
    if call.began:
        return dbt.context(call.began)
    if call.ending().outcome is not Outcome.COMPLETE and not _NO_CONNECTION.search(output()):
        raise failure(call.completed.error if call.completed and call.completed.error else output()[-600:])
    raise UserError(NOTHING_SELECTED if call.is_complete else _needs_observer(call.problem))


def _parts(dbt: RunningDbt, output: Callable[[], str]) -> Iterator[RunPart]:
    call = next(iter(Calls(dbt.messages, dbt.signals)))
    context = began(dbt, call, output)
    yield replace(context, invocation=replace(context.invocation, command=SYNC))
    yield from dbt.while_running(call, compiled)
    last = compiled(call.take_results())
    incomplete = () if call.is_complete else (f"Some models may be missing, because {call.problem}.",)
    yield NodeResults(last.results, call.columns(), (*last.faults, *incomplete))
    ending = call.ending()
    # dbt fails if one model does not compile, which is a fault of that model alone.
    has_described = call.completed is not None and call.completed.error is None and ending.outcome is Outcome.FAIL
    yield Ending(Outcome.COMPLETE, ending.at) if has_described else ending


def failure(said: str) -> UserError:
    return UserError(f"`dbt compile` failed: {one_line(scrub_error(said), 600)}")


def compiled(results: Sequence[NodeResult]) -> NodeResults:
    faults = (_why_skipped(result) for result in results if result.outcome is Outcome.FAIL)
    return NodeResults(tuple(result for result in results if result.outcome is Outcome.COMPLETE), None, tuple(faults))


def _why_skipped(result: NodeResult) -> str:
    message = one_line(scrub_error(result.message or ""))
    if REFUSED not in message:
        return f"Skipped {result.unique_id}, because it did not compile: {message}"
    why = message.partition(REFUSED)[2]
    return f"Skipped {result.unique_id}, because {why}. That was not run, and any lineage of its last build stays."


def _needs_observer(problem: str) -> str:
    return f"The compile gave no lineage, because {problem}. `sync` and `impact --compile` need the plugin."
