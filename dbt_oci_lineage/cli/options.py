"""The options that our commands share: dbt's own for finding a project, and one for each setting."""

import os
import subprocess
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any

import click

from dbt_oci_lineage.dbt.command import JOB_NAME_FLAG, LIVE_FLAG, DbtCommand, parse
from dbt_oci_lineage.dbt.project import find_project
from dbt_oci_lineage.dbt.runner.executable import cannot_start
from dbt_oci_lineage.settings import values
from dbt_oci_lineage.settings.keys import FILE_ONLY, KEYS, flag

_DBT_OPTIONS = {
    "--project-dir": "Folder of dbt_project.yml",
    "--profiles-dir": "Folder of profiles.yml",
    "--profile": "dbt's profile",
    "--target": "dbt's target",
    "--target-path": "Folder of dbt's artifacts",
    "--vars": "dbt's variables, as YAML",
}
ARGUMENTS = "dbt_oci.arguments"


class SettingsCommand(click.Command):
    """Takes `--oci-*` flags by the wrapper's own rules, so that they mean the same on every command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # the shell is asking for completions
            self.params += [click.Option([usage.split()[0]], help=meaning) for usage, meaning in _flags()]
            return super().parse_args(ctx, args)
        ctx.meta[ARGUMENTS] = command = parse(args)
        return super().parse_args(ctx, list(command.args))

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        formatter.write_text("Settings may be given as --oci-* flags. `dbt-oci run --help` lists them.")


def in_project(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add dbt's options, and pass the `project` that they and our flags choose."""

    @wraps(function)
    def with_project(**options: Any) -> Any:
        for name in _DBT_OPTIONS:
            del options[name.removeprefix("--").replace("-", "_")]
        return function(find_project(click.get_current_context().meta[ARGUMENTS]), **options)

    for name, meaning in reversed(_DBT_OPTIONS.items()):
        click.option(name, *(["-t"] if name == "--target" else []), help=f"{meaning}.")(with_project)
    return with_project


def dbt_options(command: DbtCommand) -> list[str]:
    """Return those of `in_project`'s options that were given."""
    given = ((name, command.option(name, "-t" if name == "--target" else None)) for name in _DBT_OPTIONS)
    return [f"{name}={value}" for name, value in given if value is not None]


def show_help_after_dbts(dbt: str, args: Sequence[str]) -> int:
    try:
        code = subprocess.call([dbt, *args])
    except OSError as error:
        raise cannot_start(dbt, error) from None
    formatter = click.HelpFormatter()
    with formatter.section("Options of dbt-oci (also DBT_OCI_* variables, or keys of dbt_oci.yml)"):
        dbt_ols = [(f"{JOB_NAME_FLAG} NAME", "Name of the invocation's job"), (LIVE_FLAG, "As --oci-live")]
        formatter.write_dl([*_flags(), *dbt_ols])
    click.echo(f"\n{formatter.getvalue()}", nl=False)
    return code


def _flags() -> list[tuple[str, str]]:
    return [
        (flag(name) + ("" if key.parse is values.switch else " VALUE"), key.meaning)
        for name, key in KEYS.items()
        if name not in FILE_ONLY
    ]


class TakesFiles(SettingsCommand):
    """A command that takes several files after one option, as a shell's glob gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for arg in args:
            earlier = spelled[-2] if len(spelled) > 1 else None
            is_file = os.path.isfile(arg) and not arg.endswith((".sql", ".py", ".csv"))  # noqa: PTH113
            if earlier and earlier in ("--events", "--baseline") and is_file:
                spelled.append(earlier)
            spelled.append(arg)
        return super().parse_args(ctx, spelled)


def formats(*choices: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Add `--format`, and `--json` for short, and pass the `form` that they choose."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @click.option("--format", "form", type=click.Choice(choices), default=choices[0], show_default=True)
        @click.option("--json", "is_json", is_flag=True, help="The same as --format json.")
        @wraps(function)
        def with_form(*, form: str, is_json: bool, **options: Any) -> Any:
            return function(form="json" if is_json else form, **options)

        return with_form

    return decorate


def _as_of(context: object, option: object, given: str | None) -> datetime | None:
    from dbt_oci_lineage.events.ages import time_or_age  # slow to import, and help does not need it

    return time_or_age("--as-of", given)


PATH = click.Path(allow_dash=True, path_type=Path)
FORMAT = formats("text", "markdown", "json")
AS_OF = click.option(
    "--as-of",
    metavar="TIME",
    callback=_as_of,
    help="Answer from shared state as it was at this time, or this long ago.",
)
