"""Finding the user's dbt, and replacing this process with it. Every command imports this, so it stays light."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.util.errors import UserError


def find_dbt(configured: Path | None) -> str:
    if configured:
        if found := shutil.which(str(configured)):
            return found
        raise UserError(f"{configured} is not an executable. Fix {how_to_set('dbt')}.")
    if found := shutil.which("dbt") or shutil.which("dbt", path=str(Path(sys.argv[0]).parent)):
        return found
    raise UserError(f"dbt is not on PATH. Activate its environment, or set {how_to_set('dbt')}.")


def installed_version(configured: Path | None) -> str | None:
    """From the package's metadata beside the program. None if dbt is not there, as behind a script."""
    try:
        environment = Path(find_dbt(configured)).resolve().parents[1]
    except (UserError, IndexError):  # whatever needs dbt says that it is missing
        return None
    for pattern in ("lib/python*/site-packages", "Lib/site-packages"):
        for folder in environment.glob(f"{pattern}/dbt_core-*.dist-info"):
            return folder.stem.partition("-")[2]
    return None


def is_v2(dbt: str) -> bool:
    """dbt 1.x takes seconds to print its help, so it is known by its launcher. `--version` would use the network."""
    import subprocess

    try:
        with Path(dbt).open("rb") as file:
            if b"from dbt.cli.main import" in file.read(1 << 20):
                return False
        asked = subprocess.run([dbt, "compile", "--help"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise cannot_start(dbt, error) from None
    return b"--write-catalog" in asked.stdout


def cannot_start(dbt: str, error: OSError) -> UserError:
    return UserError(f"{dbt} cannot be started: {error.strerror}. Reinstall dbt, or set {how_to_set('dbt')}.")


def exec_dbt(dbt: str, args: Sequence[str]) -> NoReturn:
    try:
        if os.name == "posix":
            os.execv(dbt, [dbt, *args])
        import signal
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)  # the console sends Ctrl-C to dbt too
        sys.exit(subprocess.call([dbt, *args]))
    except OSError as error:
        raise cannot_start(dbt, error) from None
