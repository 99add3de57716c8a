"""`dbt-oci impact`."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.graph import AS_OF, PATH, events_in, read_graph
from dbt_oci_lineage.cli.options import SettingsCommand, dbt_options, in_project
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.util.errors import CHECK_FAILED, INCOMPLETE, UserError
from dbt_oci_lineage.util.text import one_line
from dbt_oci_lineage.util.threads import carry_on

if TYPE_CHECKING:
    from dbt_oci_lineage.commands.lineage import Events
    from dbt_oci_lineage.dbt.sources.parts import Source
    from dbt_oci_lineage.graph.model import Graph
    from dbt_oci_lineage.impact.changes import Comparison
    from dbt_oci_lineage.impact.compiled import Compiled
    from dbt_oci_lineage.impact.reach import Impact
    from dbt_oci_lineage.impact.tags import Spread


class _TakesFiles(SettingsCommand):
    """A shell's glob gives several files after one option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for arg in args:
            earlier = spelled[-2] if len(spelled) > 1 else None
            is_file = os.path.isfile(arg) and not arg.endswith((".sql", ".py", ".csv"))  # noqa: PTH113
            spelled += [earlier, arg] if earlier in ("--events", "--baseline") and earlier and is_file else [arg]
        return super().parse_args(ctx, spelled)


@click.command(cls=_TakesFiles)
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
@click.option("--format", "form", type=click.Choice(["text", "markdown", "json"]), default="text", show_default=True)
@click.option("--fail-on-breaking", "fails", is_flag=True, help="Exit 1 if something downstream would break.")
@click.option(
    "--fail-on-spread", "spreads", multiple=True, metavar="tag:NAME", help="Exit 1 if its data reaches a new column."
)
@AS_OF
@in_project
def impact(
    project: Project,
    names: tuple[str, ...],
    baselines: tuple[Path, ...],
    files: tuple[Path, ...],
    compiles: bool,
    defers: bool,
    state: str | None,
    accept: tuple[str, ...],
    form: str,
    fails: bool,
    spreads: tuple[str, ...],
    as_of: datetime | None,
) -> None:
    """Show what a change breaks, or where data comes from.

    NAME is a table, table.column, an exposure, a metric or tag:NAME. A table goes by any of dbt's selectors for it,
    or by the end of its dataset's name. +NAME shows what is upstream. With --baseline in place of NAME, this build is
    compared with production.
    """
    from dbt_oci_lineage.commands import lineage

    if not (
        all(Path(name).exists() or lineage.target_in(Path(name)) for name in names) if baselines else len(names) == 1
    ):
        raise UserError("Give either one table or table.column, or --baseline with files of production's events.")
    if (compiles or accept or spreads) and not baselines:
        raise UserError(
            "--compile, --accept and --fail-on-spread are for a comparison. Give --baseline in place of a name."
        )
    tags = [each.removeprefix("tag:") for each in spreads]
    if (compiles and files) or ((defers or state) and not compiles):
        raise UserError("--defer and --state need --compile, and --events cannot be used with it.")
    baselines = (*baselines, *map(Path, names)) if baselines else ()
    targets = list(filter(None, map(lineage.target_in, baselines)))
    if as_of and baselines and not targets:
        raise UserError("In a comparison, --as-of chooses the baseline's time. Give --baseline target:NAME.")
    if not baselines:
        answer = _of_name(read_graph(events_in(files, project, as_of)), names[0].strip(), form)
        click.echo(messages.without_controls(_rendered(answer, form)))
        sys.exit(CHECK_FAILED if fails and answer.is_breaking else 0)
    baseline = lineage.of_baselines(baselines, project, as_of)
    if compiles:
        if not all(path.exists() or lineage.target_in(path) for path in baselines):
            read_graph(baseline)  # which says so at once, and not after the compile
        compiled = _compiled(baseline, project.command, defers, state)
        found = _compared(compiled.baseline, compiled.graph, accept, compiled, tags)
    else:
        current = read_graph(events_in(files, project, None, is_alone=True), needs_tables=False)
        found = _compared(read_graph(baseline), current, accept, None, tags)
    click.echo(messages.without_controls(_rendered(found, form)))
    if (fails and found.is_breaking) or found.has_spread:
        sys.exit(CHECK_FAILED)
    is_unsure = bool(found.not_compared or found.blind_spots) and not found.is_breaking
    sys.exit(INCOMPLETE if is_unsure and project.settings.strict else 0)


def _rendered(found: Impact | Spread | Comparison, form: str) -> str:
    from dbt_oci_lineage.impact import as_json, text

    return {"text": text.as_text, "markdown": text.as_markdown, "json": as_json.as_json}[form](found)


def _of_name(graph: Graph, name: str, form: str) -> Impact | Spread:
    from msgspec.structs import replace

    from dbt_oci_lineage.graph.not_run import with_every_node
    from dbt_oci_lineage.impact import reach, tags
    from dbt_oci_lineage.impact.subject import subject

    graph = with_every_node(graph)
    if name.startswith("tag:"):
        return tags.spread(graph, name.removeprefix("tag:"))
    if not (asks_upstream := re.fullmatch(r"\d*\+(.+)", name)):
        return reach.of_name(graph, name)
    from dbt_oci_lineage.impact.origins import origins_of

    name = asks_upstream[1]
    if name.startswith("tag:"):
        raise UserError(f"A leading + takes one table, column or exposure. `dbt-oci impact {name}` lists the columns.")
    above = origins_of(subject(graph, name), with_expressions=form != "json")
    if re.search(r"\+\d*$", name):
        return replace(reach.of_name(graph, name), upstream=above.upstream, steps=above.steps)
    return above


def _compiled(baseline: Events, command: DbtCommand, defers: bool, state: str | None) -> Compiled:
    from dbt_oci_lineage.commands.compile import compile_project

    def trace(source: Source, _: object) -> Compiled:
        # These imports are slow, as is reading the baseline, so both are done while dbt starts.
        from dbt_oci_lineage.impact import compare, compiled  # noqa: F401

        return compiled.trace_changes(source, read_graph(baseline))

    options = dbt_options(command)
    if defers:
        options.append("--defer")
    if state:
        options.append(f"--state={state}")
    signals = StopSignals().listening()
    try:
        found = compile_project(
            dataclasses.replace(command, args=tuple(options)), signals, trace, carry_on, queries_columns=False
        )
    finally:
        if signals.received:
            sys.exit(128 + signals.received[0])
    summary.show_problems(found.problems)
    return found


def _compared(
    baseline: Graph, current: Graph, accept: Sequence[str], compiled: Compiled | None, tags: Sequence[str]
) -> Comparison:
    from dbt_oci_lineage.impact.changes import is_called
    from dbt_oci_lineage.impact.compare import compare
    from dbt_oci_lineage.impact.selectors import plain_name

    if current.error:
        raise UserError(
            f"Nothing was compared, because dbt's last run failed before any node: {one_line(current.error)}"
        )
    both = dataclasses.replace(baseline, projects=(*baseline.projects, *current.projects))
    names = {given: plain_name(both, given) for given in accept}
    found = compare(baseline, current, list(names.values()), compiled, tags)
    for given, name in names.items():
        is_spread = any(is_called(each.table, each.column, name) for each in found.spread or ())
        if not (is_spread or any(change.is_breaking and change.is_called(name) for change in found.changes)):
            messages.say(f"--accept {given} matches no breaking change.", is_trouble=True)
    return found
