"""`dbt-oci impact`: following one name through the graph, or comparing a build with its baseline."""

from __future__ import annotations

import dataclasses
import json
import logging
import re
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.model import Graph
from dbt_oci_lineage.answers.impact import output, reach, tags
from dbt_oci_lineage.answers.impact.layout import Layout, as_markdown, as_text
from dbt_oci_lineage.answers.impact.subject import plain_name, subject
from dbt_oci_lineage.cli import lineage, messages, summary
from dbt_oci_lineage.cli.lineage import ReadEvents, read_graph
from dbt_oci_lineage.cli.options import AS_OF, FORMAT, PATH, TakesFiles, dbt_options, in_project
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.util.errors import CHECK_FAILED, INCOMPLETE, UserError
from dbt_oci_lineage.util.text import one_line
from dbt_oci_lineage.util.threads import carry_on

if TYPE_CHECKING:  # the gate is slow to import, and a question about a name does not need it
    from dbt_oci_lineage.answers.gate.comparison import Comparison
    from dbt_oci_lineage.answers.gate.next_build import NextBuild
    from dbt_oci_lineage.dbt.sources.live import RunningDbt


log = logging.getLogger(__name__)


@click.command(cls=TakesFiles)
@click.argument("names", nargs=-1, metavar="[NAME]")
@click.option(
    "--baseline",
    "baselines",
    multiple=True,
    type=PATH,
    metavar="FILE...",
    help="Production's events, or target:NAME for those in shared state.",
)
@click.option(
    "--events",
    "files",
    multiple=True,
    type=PATH,
    metavar="FILE...",
    help="This build's events. Default: openlineage.jsonl.",
)
@click.option("--compile", "compiles", is_flag=True, help="Check the change with `dbt compile`, building nothing.")
@click.option("--defer", "defers", is_flag=True, help="With --compile: dbt's --defer.")
@click.option("--state", metavar="DIR", help="With --compile: dbt's --state.")
@click.option("--accept", multiple=True, metavar="NAME", help="Allow breaking changes to this table or table.column.")
@FORMAT
@click.option("--fail-on-breaking", "fails", is_flag=True, help="Exit 1 if something downstream would break.")
@click.option(
    "--fail-on-spread",
    "spreads",
    multiple=True,
    metavar="tag:NAME",
    help="Exit 1 if its data reaches a new column.",
)
@AS_OF
@in_project
def impact(
    project: Project,
    names: tuple[str, ...],
    baselines: tuple[Path, ...],
    files: tuple[Path, ...],
    state: str | None,
    accept: tuple[str, ...],
    form: str,
    spreads: tuple[str, ...],
    as_of: datetime | None,
    *,
    compiles: bool,
    defers: bool,
    fails: bool,
) -> None:
    """Show what a change breaks, or where data comes from.

    NAME is a table, table.column, an exposure, a metric or tag:NAME. A table goes by any of dbt's selectors for it,
    or by the end of its dataset's name. +NAME shows what is upstream. With --baseline in place of NAME, this build is
    compared with production.
    """

    are_files = all(Path(name).exists() or lineage.target_in(Path(name)) for name in names)
    if (baselines and not are_files) or (not baselines and len(names) != 1):
        raise UserError("Give one table or table.column to ask about, or give --baseline to compare with production.")
    if (compiles or accept or spreads) and not baselines:
        raise UserError(
            "--compile, --accept and --fail-on-spread are for a comparison. Give --baseline in place of a name."
        )
    tags = [each.removeprefix("tag:") for each in spreads]
    if compiles and files:
        raise UserError("--compile makes its own events, so leave out either --compile or --events.")
    if (defers or state) and not compiles:
        raise UserError("--defer and --state work only with --compile, so add that.")
    baselines = (*baselines, *map(Path, names)) if baselines else ()
    targets = list(filter(None, map(lineage.target_in, baselines)))
    if as_of and baselines and not targets:
        raise UserError("In a comparison, --as-of chooses the baseline's time. Give --baseline target:NAME.")
    if not baselines:
        answer = follow(
            read_graph(lineage.of_question(files, project, as_of)), names[0].strip(), with_expressions=form != "json"
        )
        show(output.page(answer), output.as_json(answer), form)
        sys.exit(CHECK_FAILED if fails and answer.is_breaking else 0)
    baseline = lineage.of_baselines(baselines, project, as_of)
    if compiles:
        if not all(path.exists() or lineage.target_in(path) for path in baselines):
            read_graph(baseline)  # which says so at once, and not after the compile
        build = _compiled(baseline, project.command, state, defers=defers)
    else:
        built = partial(lineage.in_files, files) if files else partial(lineage.of_project, project, is_alone=True)
        current = read_graph(built, needs_tables=False)
        build = after_build(read_graph(baseline), current)
    comparison = compared(build, accept=accept, tags=tags)
    from dbt_oci_lineage.answers.gate import output as gate_output

    show(gate_output.page(comparison), gate_output.as_json(comparison), form)
    if (fails and comparison.is_breaking) or comparison.has_spread:
        sys.exit(CHECK_FAILED)
    is_unsure = bool(comparison.not_compared or comparison.blind_spots) and not comparison.is_breaking
    sys.exit(INCOMPLETE if is_unsure and project.settings.strict else 0)


def show(page: Layout, content: Json, form: str) -> None:
    if form == "json":
        text = json.dumps(content, indent=2, ensure_ascii=False)
    else:
        text = as_markdown(page) if form == "markdown" else as_text(page)
    click.echo(messages.without_controls(text))


def _compiled(baseline: ReadEvents, command: DbtCommand, state: str | None, *, defers: bool) -> NextBuild:
    options = dbt_options(command)
    if defers:
        options.append("--defer")
    if state:
        options.append(f"--state={state}")
    signals = StopSignals().listening()
    try:
        build = after_compile(dataclasses.replace(command, args=tuple(options)), signals, lambda: read_graph(baseline))
    finally:
        if signals.received:
            sys.exit(128 + signals.received[0])
    summary.show_problems(build.compiled.problems if build.compiled else ())
    return build


def follow(graph: Graph, name: str, *, with_expressions: bool) -> reach.Impact | tags.Spread:
    if name.startswith("tag:"):
        return tags.spread(graph.with_older_rows(), name.removeprefix("tag:"))
    if not (asks_upstream := re.fullmatch(r"\d*\+(.+)", name)):
        return reach.of_name(graph, name)
    from dbt_oci_lineage.answers.impact.origins import origins_of  # sqlglot is slow to import

    name = asks_upstream[1]
    if name.startswith("tag:"):
        raise UserError(f"A leading + takes one table, column or exposure. `dbt-oci impact {name}` lists the columns.")
    above = origins_of(subject(graph.with_older_rows(), name), with_expressions=with_expressions)
    if re.search(r"\+\d*$", name):
        return replace(reach.of_name(graph, name), upstream=above.upstream, steps=above.steps)
    return above


def after_build(baseline: Graph, current: Graph) -> NextBuild:
    from dbt_oci_lineage.answers.gate.matching import Match
    from dbt_oci_lineage.answers.gate.next_build import NextBuild

    if current.error:
        raise UserError(
            f"Nothing was compared, because dbt's last run failed before any node: {one_line(current.error)}"
        )
    return NextBuild(Match(baseline, current))


def compared(build: NextBuild, *, accept: Sequence[str], tags: Sequence[str]) -> Comparison:
    from dbt_oci_lineage.answers.gate.compare import comparison_of
    from dbt_oci_lineage.answers.gate.comparison import is_called

    baseline, current = build.match.before.graph, build.match.now.graph
    both = dataclasses.replace(baseline, projects=(*baseline.projects, *current.projects))
    names = {given: plain_name(both, given) for given in accept}
    comparison = comparison_of(build, accept=list(names.values()), tags=tags)
    for given, name in names.items():
        is_spread = any(is_called(each.table, each.column, name) for each in comparison.spread or ())
        if not (is_spread or any(change.is_breaking and change.is_called(name) for change in comparison.changes)):
            log.warning("--accept %s matches no breaking change.", given)
    return comparison


def after_compile(options: DbtCommand, signals: StopSignals, read_baseline: Callable[[], Graph]) -> NextBuild:
    from multiprocessing.connection import Listener

    from dbt_oci_lineage.publish.compile import Compile

    compile = Compile(options, signals)
    if compile.is_v2:
        from dbt_oci_lineage.answers.gate.compiled import from_artifacts
        from dbt_oci_lineage.answers.gate.next_build import NextBuild

        with from_artifacts(compile.from_artifacts(), read_baseline()) as change:
            return NextBuild(change.match, change)
    listener = Listener()

    def rehearse(dbt: RunningDbt, output: Callable[[], str], _: object) -> NextBuild:
        with listener:  # dbt ends once this is closed
            # These imports are slow, as is reading the baseline, so both are done while dbt starts.
            from dbt_oci_lineage.answers.gate.compiled import with_warehouse
            from dbt_oci_lineage.answers.gate.next_build import NextBuild

            with with_warehouse(dbt, listener, output, read_baseline()) as change:
                return NextBuild(change.match, change)

    return compile.observed(listener, rehearse, carry_on, is_gate=True)
