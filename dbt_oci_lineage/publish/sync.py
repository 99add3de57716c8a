"""`sync`: publish the project as it stands."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from multiprocessing.connection import Client, Listener
from typing import TYPE_CHECKING

from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.publish.compile import Compile
from dbt_oci_lineage.publish.report import RunReport
from dbt_oci_lineage.settings.keys import flag
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import Progress, start_thread

if TYPE_CHECKING:
    from dbt_oci_lineage.dbt.sources.live import RunningDbt
    from dbt_oci_lineage.dbt.sources.parts import Source


def sync_project(
    command: DbtCommand, signals: StopSignals, progress: Progress, *, sends_all: bool, retires: bool
) -> RunReport:
    # `command` holds the options for `dbt compile`.

    def publish(source: "Source", progress: Progress) -> RunReport:
        from dbt_oci_lineage.publish.publication import (
            SyncPublication,  # slow to import, so it is done while dbt starts
        )

        return SyncPublication(source, progress, retires=retires).run()

    def publish_running(dbt: "RunningDbt", output: Callable[[], str], progress: Progress) -> RunReport:
        from dbt_oci_lineage.dbt.sources.compile import compiling

        return publish(compiling(dbt, output), progress)

    flags = command.flags | {flag("send"): "all" if sends_all else "changes"}
    compile = Compile(dataclasses.replace(command, flags=flags), signals)
    if compile.is_v2:
        report = publish(compile.from_artifacts(), lambda done, total: progress(done, total) and not signals.received)
    else:
        with _guarding() as listener:
            report = compile.observed(listener, publish_running, progress, is_gate=False)
    if not report.runs and report.errors:
        raise UserError(report.errors[0])
    return report


@contextlib.contextmanager
def _guarding() -> Iterator[Listener]:
    """Judge the statements of macros on a thread, since the lineage thread is busy with the compiled models."""
    listener = Listener()
    address = listener.address

    def guard() -> None:
        from dbt_oci_lineage.lineage.guard import guard_compile  # slow to import, so it is done while dbt starts

        with listener:
            connection = listener.accept()
        guard_compile(connection)

    if not start_thread(guard):
        listener.close()
        raise UserError("`sync` cannot guard the warehouse without a thread. Increase the limit on processes.")
    try:
        yield listener
    finally:
        with contextlib.suppress(OSError):  # the observer has connected, so the thread is not waiting for it
            Client(address).close()
