"""The `dbt-oci` script. dbt's commands take a short path that imports little, so that dbt starts at once."""

import os
import sys
from collections.abc import Sequence

from dbt_oci_lineage.dbt.command import DbtCommand, parse
from dbt_oci_lineage.dbt.executable import become_dbt, find_dbt
from dbt_oci_lineage.errors import BAD_INPUT, UserError
from dbt_oci_lineage.pipeline import configuration

OWN_COMMANDS = ("send-events", "publish", "outbox", "doctor", "graph", "impact")


def main() -> None:
    command = parse(sys.argv[1:])
    is_about_us = not command.name and (not command.args or command.asks_for_help or command.args == ("--version",))
    try:
        if command.name in OWN_COMMANDS or is_about_us or os.getenv("_DBT_OCI_COMPLETE"):
            _run_own(command.name, sys.argv[1:])
        elif not command.has_lineage or os.getenv("OPENLINEAGE_DISABLED", "").strip().lower() == "true":
            become_dbt(find_dbt(configuration.before_dbt(command).dbt), command.args)
        else:
            _wrap(command)
    except UserError as error:
        from dbt_oci_lineage.cli import messages

        messages.say(str(error), is_trouble=True)
        sys.exit(BAD_INPUT)


def _run_own(name: str, argv: Sequence[str]) -> None:
    from dbt_oci_lineage.cli.commands import dbt_oci

    args = list(argv)
    if name:  # dbt lets options come before the command, so we do too
        args.insert(0, args.pop(args.index(name)))
    dbt_oci(args, prog_name="dbt-oci", windows_expand_args=False)


def _wrap(command: DbtCommand) -> None:
    if command.asks_for_help:
        from dbt_oci_lineage.cli.options import show_help_after_dbts

        sys.exit(show_help_after_dbts(command))
    from dbt_oci_lineage.cli import messages, summary
    from dbt_oci_lineage.pipeline.wrapper import WrappedRun

    with messages.held():
        run = WrappedRun(command)
        run.wait_for_dbt()
    try:
        with messages.progress_bar() as show_progress:
            run.deliver(show_progress)
        summary.show(run.summary)
    finally:
        os._exit(run.exit_code)  # a normal exit would wait for threads, and spend time on freeing memory
