"""The settings for one command. This runs before dbt starts, so it reads and imports no more than it must."""

import contextlib
import re
from collections.abc import Sequence

from dbt_oci_lineage import settings
from dbt_oci_lineage.dbt import project
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.errors import UserError, one_line
from dbt_oci_lineage.files import read_text
from dbt_oci_lineage.settings import Layer, Settings


def for_command(command: DbtCommand, fallback: Sequence[Layer] = ()) -> Settings:
    def target() -> str | None:
        with contextlib.suppress(UserError):
            return project.find_for_run(command).target()
        return command.setting("--target", "-t")

    return settings.load(command.flags, project.find_folder(command), target, fallback)


def before_dbt(command: DbtCommand) -> Settings:
    """Whatever goes wrong here, dbt must still run."""
    try:
        return for_command(command) if command.has_lineage or _may_name_dbt(command) else settings.load(command.flags)
    except Exception as error:
        return settings.load(command.flags, unread=f"{settings.FILE_NAME} could not be read: {one_line(error)}.")


def checked(found: Settings) -> Settings:
    """Our own commands have no dbt to protect, so a bad setting stops them."""
    if found.problems:
        raise UserError(" ".join(found.problems))
    return found


def _may_name_dbt(command: DbtCommand) -> bool:
    """A command that builds nothing needs only that setting, and importing YAML would be a third of its cost."""
    folder = project.find_folder(command)
    path = settings.file_in(folder) if folder else None
    return bool(path and re.search(r"\bdbt\W*:", read_text(path), re.I))
