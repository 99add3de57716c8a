"""The `dbt-oci` script. dbt's commands take a short path that imports little, so that dbt starts at once."""

import gc
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from dbt_oci_lineage.cli.names import OWN_COMMANDS
from dbt_oci_lineage.dbt.command import DbtCommand, parse
from dbt_oci_lineage.dbt.project import Project, find_project
from dbt_oci_lineage.dbt.runner.executable import exec_dbt, find_dbt
from dbt_oci_lineage.settings.file import file_in
from dbt_oci_lineage.settings.layers import resolve
from dbt_oci_lineage.settings.openlineage import configuration_text
from dbt_oci_lineage.util.errors import BAD_INPUT, UserError
from dbt_oci_lineage.util.files import read_text


def main(argv: Sequence[str] | None = None) -> None:
    gc.set_threshold(20_000)  # a command keeps most of what it makes, so collecting often frees little
    argv = sys.argv[1:] if argv is None else argv
    command = parse(argv)
    is_about_us = not command.name and (not command.args or command.asks_for_help or command.args == ("--version",))
    try:
        if command.name in OWN_COMMANDS or is_about_us or os.getenv("_DBT_OCI_COMPLETE"):
            _run_own(command, argv)
        elif not command.has_lineage or os.getenv("OPENLINEAGE_DISABLED", "").strip().lower() == "true":
            exec_dbt(find_dbt(_configured_dbt(command)), command.args)
        else:
            _wrap(command)
    except UserError as error:
        from dbt_oci_lineage.cli import messages

        messages.say(str(error), is_warning=True)
        sys.exit(BAD_INPUT)


def _run_own(command: DbtCommand, argv: Sequence[str]) -> None:
    from dbt_oci_lineage.cli import messages
    from dbt_oci_lineage.cli.commands import dbt_oci

    messages.suggest_with(command)
    args = list(argv)
    if command.name:  # dbt lets options come before the command, so we do too
        args.insert(0, args.pop(args.index(command.name)))
    dbt_oci(args, prog_name="dbt-oci", windows_expand_args=False)


def _configured_dbt(command: DbtCommand) -> Path | None:
    # Importing YAML would be a third of our cost here, so the files are parsed only if they may hold this key.
    project = Project(command)
    folder = project.folder_if_found
    try:
        text = configuration_text() + "\n" + (read_text(path) if folder and (path := file_in(folder)) else "")
    except (UserError, OSError):
        text = ""  # dbt must still run, and the next command with lineage names the fault
    is_named = re.search(r"(\b|__)dbt\W*:", text, re.I)
    return (project.settings if is_named else resolve(command.flags, transports=())).dbt


def _wrap(command: DbtCommand) -> None:
    if command.asks_for_help:
        from dbt_oci_lineage.cli.options import show_help_after_dbts

        sys.exit(show_help_after_dbts(find_dbt(_configured_dbt(command)), command.args))
    from dbt_oci_lineage.cli import messages, summary
    from dbt_oci_lineage.dbt.runner.signals import StopSignals
    from dbt_oci_lineage.publish.report import RunReport
    from dbt_oci_lineage.publish.run import exit_code, start_dbt

    messages.suggest_with(command)
    with messages.held():
        project, signals = find_project(command), StopSignals()
        report = RunReport(project.settings)
        run = start_dbt(project, signals.listening())
        dbt_code = run.wait_for_dbt()
    try:
        try:
            with messages.progress_bar() as show_progress:
                report = run.wait_for_result(show_progress)
        except UserError as error:
            report = RunReport(project.settings, errors=(str(error),))
        summary.show(report)
    finally:
        os._exit(exit_code(dbt_code, report, signals))  # a normal exit would wait for threads, and free memory slowly
