"""`dbt compile`, for `sync` and `impact`. It builds nothing, runs no hook, and leaves the last run's results alone."""

import dataclasses
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from dbt_oci_lineage.commands.run import WrappedRun
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.project import find_project
from dbt_oci_lineage.dbt.runner.executable import find_dbt, is_v2
from dbt_oci_lineage.dbt.runner.journal import ObserverOptions
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.util.files import read_text
from dbt_oci_lineage.util.threads import Progress

if TYPE_CHECKING:  # the heavy imports are made while dbt starts
    from dbt_oci_lineage.dbt.sources.live import RunningDbt
    from dbt_oci_lineage.dbt.sources.parts import Source

log = logging.getLogger(__name__)
T = TypeVar("T")


def compile_project(
    options: DbtCommand,
    signals: StopSignals,
    consume: "Callable[[Source, Progress], T]",
    progress: Progress,
    queries_columns: bool,
) -> T:
    command = dataclasses.replace(options, args=("compile", *options.args), name="compile")
    project = find_project(dataclasses.replace(command, args=(*command.args, "--no-write-json")))
    log.debug("The project is in %s", project.folder)  # which raises now if there is none
    dbt = find_dbt(project.settings.checked().dbt)
    log.info("Compiling the project. Nothing is built.")
    with tempfile.TemporaryDirectory(prefix="dbt-oci-") as scratch:
        if is_v2(dbt):
            from dbt_oci_lineage.dbt.sources.compile_v2 import Compiler

            source = Compiler(dbt, find_project(command, "2.0"), signals, Path(scratch)).source()
            return consume(source, lambda done, total: progress(done, total) and not signals.received)

        path = Path(scratch, "output")

        def consume_running(running: "RunningDbt", progress: Progress) -> T:
            from dbt_oci_lineage.dbt.sources.compile import compiling

            return consume(compiling(running, lambda: read_text(path, "replace")[-600:]), progress)

        with path.open("wb") as output:
            observer = ObserverOptions(["compile"], queries_columns)
            run = WrappedRun(project, signals, observer, consume_running, stdout=output, stderr=output, cwd=command.cwd)
            run.wait_for_dbt()
            return run.wait_for_result(progress)
