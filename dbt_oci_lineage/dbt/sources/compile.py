"""The project as it stands, from `dbt compile` and the warehouse's columns. Nothing is built."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from dbt_oci_lineage.dbt.command import SYNC
from dbt_oci_lineage.dbt.model import Ending, NodeResult, Outcome
from dbt_oci_lineage.dbt.runner.calls import Call, Calls
from dbt_oci_lineage.dbt.sources.live import RunningDbt
from dbt_oci_lineage.dbt.sources.parts import NodeResults, Part, RunContext, Source
from dbt_oci_lineage.events.secrets import scrub_error
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line

NOTHING_SELECTED = "No model, seed or snapshot is selected."


def compiling(dbt: RunningDbt, output: Callable[[], str]) -> Source:
    """`output` gives the end of what dbt printed."""
    return Source(dbt.project.settings, _parts(dbt, output), is_settled=False)


def began(dbt: RunningDbt, call: Call, output: Callable[[], str]) -> RunContext:
    """Raise UserError with the reason if dbt ended before it compiled anything."""
    if call.began:
        return dbt.context(call.began)
    if call.ending().outcome is not Outcome.COMPLETE:
        raise failure(call.completed.error if call.completed and call.completed.error else output())
    raise UserError(NOTHING_SELECTED if call.is_complete else _needs_observer(call.problem))


def _parts(dbt: RunningDbt, output: Callable[[], str]) -> Iterator[Part]:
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
    failed = [result for result in results if result.outcome is Outcome.FAIL]
    faults = (
        f"Skipped {r.unique_id}, because it did not compile: {one_line(scrub_error(r.message or ''))}" for r in failed
    )
    return NodeResults(tuple(result for result in results if result.outcome is Outcome.COMPLETE), None, tuple(faults))


def _needs_observer(problem: str) -> str:
    return (
        f"The compile gave no lineage, because {problem}. `sync` and `impact --compile` need the plugin, which loads "
        "in dbt 1.8 and later. Use `dbt-oci build` instead."
    )
