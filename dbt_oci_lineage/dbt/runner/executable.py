"""Finding the user's dbt, and replacing this process with it. Every command imports this, so it stays light."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.util.errors import UserError


def find_dbt(configured: Path | None) -> str:
    if configured:
        if path := shutil.which(str(configured)):
            return path
        raise UserError(f"{configured} is not an executable. Fix {how_to_set('dbt')}.")
    if path := shutil.which("dbt") or shutil.which("dbt", path=str(Path(sys.argv[0]).parent)):
        return path
    raise UserError(f"dbt is not on PATH. Activate its environment, or set {how_to_set('dbt')}.")


def installed_version(configured: Path | None) -> str | None:
    """Read dbt's version from the package's metadata beside the program.

    Return None if dbt is not there, as behind a script.
    """
    try:
        packages = _site_packages(find_dbt(configured))
    except UserError:  # whatever needs dbt says that it is missing
        return None
    # Both generations may have left their metadata there, and the one that was installed last runs.
    names = ("dbt", "dbt_oss", "dbt_core") if _is_launcher_of_v2(packages) else ("dbt_core", "dbt_oss", "dbt")
    folders = (folder for name in names for each in packages for folder in each.glob(f"{name}-[0-9]*.dist-info"))
    return next((folder.stem.partition("-")[2] for folder in folders), None)


def is_v2(dbt: str) -> bool:
    # dbt 1.x takes seconds to print its help, so its files are tried first. `--version` would use the network.
    import subprocess

    try:
        with Path(dbt).open("rb") as file:
            is_from_pip = b"from dbt.cli.main import" in file.read(1 << 20)
        if is_from_pip and (answer := _is_launcher_of_v2(_site_packages(dbt))) is not None:
            return answer
        asked = subprocess.run([dbt, "compile", "--help"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise cannot_start(dbt, error) from None
    return b"--write-catalog" in asked.stdout


def command_with_observer(dbt: str) -> list[str]:
    """Return how to start dbt. pipx gives its Python the option -E, which hides the observer on PYTHONPATH."""
    interpreter = _interpreter(dbt)
    if _is_python(interpreter) and any(re.fullmatch(r"-[a-zA-Z]*[EI][a-zA-Z]*", word) for word in interpreter):
        return [*interpreter, str(Path(__file__).with_name("observer") / "launch.py"), dbt]
    return [dbt]


def why_no_observer(dbt: str) -> str | None:
    """Return what the program's files say against loading the observer."""
    if is_script(dbt):
        fix = f"Set {how_to_set('dbt')} to dbt itself"
        return f"{dbt} is a script, and the plugin loads only in a dbt 1.x that gets the script's PYTHONPATH. {fix}"
    version = installed_version(Path(dbt)) or ""
    if re.match(r"0\.|1\.[0-7]\.", version):
        return f"it is dbt {version}, and the plugin needs 1.8 or later"
    return "dbt 2.0 and later load no plugins" if re.match(r"[2-9]\.", version) else None


def is_script(dbt: str) -> bool:
    """Return whether it is a script that starts dbt, and not the one that pip wrote."""
    return bool(interpreter := _interpreter(dbt)) and not _is_python(interpreter)


def _interpreter(dbt: str) -> list[str]:
    """Return the program that runs this file, with its options. pip and uv go through `sh` if its path has a space."""
    import shlex

    try:
        with Path(dbt).open("rb") as file:
            match = re.match(r"""#!/bin/sh\n'''exec' (.*) "\$0" "\$@"|#!(.*)""", os.fsdecode(file.read(4096)))
        return shlex.split(match[1] or match[2]) if match else []
    except (OSError, ValueError):  # starting it reports the error
        return []


def _is_python(interpreter: Sequence[str]) -> bool:
    return any(Path(word).name.startswith(("python", "pypy")) for word in interpreter)


def _site_packages(dbt: str) -> list[Path]:
    environment = Path(dbt).resolve().parent.parent
    return [*environment.glob("lib/python*/site-packages"), *environment.glob("Lib/site-packages")]


def _is_launcher_of_v2(site_packages: Sequence[Path]) -> bool | None:
    # pip's launcher imports this module in both generations. In 2.0 it only starts the compiled engine.
    for folder in site_packages:
        with contextlib.suppress(OSError):  # it is not there, so the caller must find out in another way
            return b"dbt._core" in (folder / "dbt/cli/main.py").read_bytes()
    return None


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
