"""`dbt compile`, for `sync` and `impact`. It builds nothing, runs no hook, and leaves the last run's results alone."""

import dataclasses
import logging
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Listener
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.project import find_project
from dbt_oci_lineage.dbt.runner.executable import find_dbt, is_v2
from dbt_oci_lineage.dbt.runner.journal import ObserverOptions
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.publish.run import WrappedRun
from dbt_oci_lineage.util.files import read_text
from dbt_oci_lineage.util.threads import Progress

if TYPE_CHECKING:  # the heavy imports are made while dbt starts
    from dbt_oci_lineage.dbt.sources.live import RunningDbt
    from dbt_oci_lineage.dbt.sources.parts import Source

log = logging.getLogger(__name__)
T = TypeVar("T")
# The observer turns introspection on again. So where it cannot load, no macro reaches the warehouse.
_OWN_OPTIONS = ("--no-write-json", "--no-introspect")


class Compile:
    def __init__(self, options: DbtCommand, signals: StopSignals) -> None:
        self._command = dataclasses.replace(options, args=("compile", *options.args), name="compile")
        self._signals = signals
        self.project = find_project(dataclasses.replace(self._command, args=(*self._command.args, *_OWN_OPTIONS)))
        log.debug("The project is in %s", self.project.folder)  # which raises now if there is none
        self._dbt = find_dbt(self.project.settings.checked().dbt)
        log.info("Compiling the project. Nothing is built.")
        self.is_v2 = is_v2(self._dbt)

    def from_artifacts(self) -> "Source":
        """Compile under dbt 2.0, which has no observer, and read its artifacts."""
        from dbt_oci_lineage.dbt.sources.compile_v2 import Compiler

        with tempfile.TemporaryDirectory(prefix="dbt-oci-") as scratch:
            return Compiler(self._dbt, find_project(self._command, "2.0"), self._signals, Path(scratch)).source()

    def observed(
        self,
        listener: Listener,
        consume: "Callable[[RunningDbt, Callable[[], str], Progress], T]",
        progress: Progress,
        *,
        is_gate: bool,
    ) -> T:
        """Compile with the observer, which sends each statement of a macro to the listener first.

        `consume` runs while dbt does, and is given a way to read what dbt printed.
        """
        observer = ObserverOptions(
            ["compile"],
            queries_columns=not is_gate,
            guard=str(listener.address),
            is_gate=is_gate,
            introspects="--no-introspect" not in self._command.args,
        )
        with tempfile.TemporaryDirectory(prefix="dbt-oci-") as scratch, Path(scratch, "output").open("wb") as output:

            def with_output(running: "RunningDbt", progress: Progress) -> T:
                return consume(running, lambda: read_text(Path(output.name), "replace"), progress)

            streams = {"stdout": output, "stderr": output}
            run = WrappedRun(self.project, self._signals, observer, with_output, cwd=self._command.cwd, **streams)
            run.wait_for_dbt()
            return run.wait_for_result(progress)
