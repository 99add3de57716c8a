"""`sync`: publish the project as it stands."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

from dbt_oci_lineage.commands.compile import Compile
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.runner.journal import ObserverOptions
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.pipeline.report import RunReport
from dbt_oci_lineage.settings.keys import flag
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import Progress

if TYPE_CHECKING:
    from dbt_oci_lineage.dbt.sources.live import RunningDbt
    from dbt_oci_lineage.dbt.sources.parts import Source


def sync_project(
    command: DbtCommand, signals: StopSignals, progress: Progress, *, sends_all: bool, retires: bool
) -> RunReport:
    """`command` holds the options for `dbt compile`."""

    def publish(source: "Source", progress: Progress) -> RunReport:
        from dbt_oci_lineage.pipeline.publish import SyncPublication  # slow to import, so it is done while dbt starts

        return SyncPublication(source, progress, retires=retires).run()

    def publish_running(dbt: "RunningDbt", output: Callable[[], str], progress: Progress) -> RunReport:
        from dbt_oci_lineage.dbt.sources.compile import compiling

        return publish(compiling(dbt, output), progress)

    flags = command.flags | {flag("send"): "all" if sends_all else "changes"}
    compile = Compile(dataclasses.replace(command, flags=flags), signals)
    if compile.is_v2:
        report = publish(compile.from_artifacts(), lambda done, total: progress(done, total) and not signals.received)
    else:
        report = compile.observed(ObserverOptions(["compile"], queries_columns=True), publish_running, progress)
    if not report.runs and report.errors:
        raise UserError(report.errors[0])
    return report
