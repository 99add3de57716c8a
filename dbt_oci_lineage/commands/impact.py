"""`impact`: following one name through the graph, or comparing a build with its baseline."""

import dataclasses
import logging
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.graph.model import Graph
from dbt_oci_lineage.impact import reach, tags
from dbt_oci_lineage.impact.selectors import plain_name
from dbt_oci_lineage.impact.subject import subject
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line
from dbt_oci_lineage.util.threads import carry_on

if TYPE_CHECKING:
    from dbt_oci_lineage.dbt.sources.live import RunningDbt
    from dbt_oci_lineage.gate.changes import Comparison
    from dbt_oci_lineage.gate.compiled import Compiled
    from dbt_oci_lineage.gate.edits import Findings

log = logging.getLogger(__name__)


def follow(graph: Graph, name: str, *, with_expressions: bool) -> reach.Impact | tags.Spread:
    if name.startswith("tag:"):
        return tags.spread(graph.with_older_rows(), name.removeprefix("tag:"))
    if not (asks_upstream := re.fullmatch(r"\d*\+(.+)", name)):
        return reach.of_name(graph, name)
    from dbt_oci_lineage.impact.origins import origins_of  # sqlglot is slow to import

    name = asks_upstream[1]
    if name.startswith("tag:"):
        raise UserError(f"A leading + takes one table, column or exposure. `dbt-oci impact {name}` lists the columns.")
    above = origins_of(subject(graph.with_older_rows(), name), with_expressions=with_expressions)
    if re.search(r"\+\d*$", name):
        return replace(reach.of_name(graph, name), upstream=above.upstream, steps=above.steps)
    return above


def compare_builds(
    baseline: Graph, current: Graph, *, accept: Sequence[str], tags: Sequence[str], compiled: "Findings | None" = None
) -> "Comparison":
    from dbt_oci_lineage.gate.changes import is_called
    from dbt_oci_lineage.gate.compare import compare

    if current.error:
        raise UserError(
            f"Nothing was compared, because dbt's last run failed before any node: {one_line(current.error)}"
        )
    both = dataclasses.replace(baseline, projects=(*baseline.projects, *current.projects))
    names = {given: plain_name(both, given) for given in accept}
    comparison = compare(baseline, current, accept=list(names.values()), compiled=compiled, tags=tags)
    for given, name in names.items():
        is_spread = any(is_called(each.table, each.column, name) for each in comparison.spread or ())
        if not (is_spread or any(change.is_breaking and change.is_called(name) for change in comparison.changes)):
            log.warning("--accept %s matches no breaking change.", given)
    return comparison


def compile_change(options: DbtCommand, signals: StopSignals, read_baseline: Callable[[], Graph]) -> "Compiled":
    from multiprocessing.connection import Listener

    from dbt_oci_lineage.commands.compile import Compile
    from dbt_oci_lineage.dbt.runner.journal import ObserverOptions

    compile = Compile(options, signals)
    if compile.is_v2:
        from dbt_oci_lineage.gate.compiled import inferred

        return inferred(compile.from_artifacts(), read_baseline())
    listener = Listener()

    def rehearse(dbt: "RunningDbt", output: Callable[[], str], _: object) -> "Compiled":
        with listener:  # dbt ends once this is closed
            # This import is slow, as is reading the baseline, so both are done while dbt starts.
            from dbt_oci_lineage.gate.compiled import rehearsed

            return rehearsed(dbt, listener, output, read_baseline())

    observer = ObserverOptions(["compile"], queries_columns=False, gate=str(listener.address))
    return compile.observed(observer, rehearse, carry_on)
