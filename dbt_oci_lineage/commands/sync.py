"""`sync`: publish the project as it stands."""

import dataclasses
from typing import TYPE_CHECKING

from dbt_oci_lineage.commands.compile import compile_project
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.pipeline.report import RunReport
from dbt_oci_lineage.settings.keys import flag
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import Progress

if TYPE_CHECKING:
    from dbt_oci_lineage.dbt.sources.parts import Source


def sync_project(
    command: DbtCommand, sends_all: bool, retires: bool, signals: StopSignals, progress: Progress
) -> RunReport:
    """`command` holds the options for `dbt compile`."""

    def publish(source: "Source", progress: Progress) -> RunReport:
        from dbt_oci_lineage.pipeline.sync import SyncPublication  # slow to import, so it is done while dbt starts

        return SyncPublication(source, progress, retires).run()

    flags = command.flags | {flag("send"): "all" if sends_all else "changes"}
    report = compile_project(
        dataclasses.replace(command, flags=flags), signals, publish, progress, queries_columns=True
    )
    if not report.runs and report.errors:
        raise UserError(report.errors[0])
    return report
