"""Our messages go to stderr, with secrets masked, and never into the middle of dbt's output."""

import contextlib
import logging
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.events.secrets.masking import scrub
from dbt_oci_lineage.settings.keys import key_named

_MAX_WARNINGS = 20
_SECONDS_BETWEEN_LINES = 10
_SUGGESTED = re.compile(r"`(dbt-oci [a-z][^`]*)`")
_DBTS_CHOICES = ("--project-dir", "--profiles-dir", "--profile", "--target", "--target-path")
_FOR_ONE_COMMAND = ("dry_run", "strict", "live", "timeout", "columns", "columns_timeout", "send")
_choices: dict[str, str] = {}  # by option, as it would be typed
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def level() -> int:
    chosen = logging.getLevelName(os.getenv("OPENLINEAGE_DBT_LOGGING", "INFO").strip().upper())
    return chosen if isinstance(chosen, int) else logging.INFO


def suggest_with(command: DbtCommand) -> None:
    """Give each command that a message suggests the options that chose this project, target and state."""
    given = {name: command.option(name, "-t" if name == "--target" else None) for name in _DBTS_CHOICES}
    _choices.clear()
    _choices.update({name: f"{name} {shlex.quote(value)}" for name, value in given.items() if value})
    for name, value in command.flags.items():
        if key_named(name) not in (None, *_FOR_ONE_COMMAND) and isinstance(value, str | bool):
            _choices[name] = name if value is True else f"{name}={shlex.quote(str(value))}"


def suggest_no_settings() -> None:
    # A flag that has just been refused must not be suggested.
    for name in _choices.keys() - _DBTS_CHOICES:
        del _choices[name]


def printable(text: str) -> str:
    return without_controls(scrub(_SUGGESTED.sub(_with_choices, text)))


def _with_choices(suggested: re.Match[str]) -> str:
    words = suggested[1].split()
    if "--help" in words:
        return suggested[0]
    return f"`{' '.join([suggested[1], *(typed for name, typed in _choices.items() if name not in words)])}`"


def without_controls(text: str) -> str:
    return _CONTROL.sub("?", text)


def say(text: str, *, is_warning: bool = False) -> None:
    if not is_warning and level() > logging.INFO:
        return
    with contextlib.suppress(OSError, ValueError, AttributeError):  # stderr may be closed
        has_colour = sys.stderr.isatty() and not os.getenv("NO_COLOR") and os.name == "posix"
        name = f"\x1b[{33 if is_warning else 36}mdbt-oci:\x1b[0m" if has_colour else "dbt-oci:"
        sys.stderr.write(f"{name} {printable(text)}\n")
        sys.stderr.flush()


class _LogHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.waiting: list[logging.LogRecord] | None = None
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if level() <= logging.DEBUG:
            say(self.format(record))
        elif self.waiting is not None:
            self.waiting.append(record)
        elif record.levelno < logging.WARNING:
            say(record.getMessage())
        elif (text := record.getMessage()) not in self._said:
            self._said.add(text)
            if len(self._said) <= _MAX_WARNINGS:
                say(text if len(self._said) < _MAX_WARNINGS else "More warnings are not shown.", is_warning=True)


_HANDLER = _LogHandler()


def listen() -> None:
    logging.getLogger().addHandler(logging.NullHandler())
    levels = {"dbt_oci_lineage": level(), "openlineage.client.transport": max(level(), logging.WARNING)}
    for name, wanted in levels.items():
        logging.getLogger(name).setLevel(wanted)
        logging.getLogger(name).addHandler(_HANDLER)
    logging.getLogger("openlineage.client.transport.console").setLevel(logging.INFO)  # it prints events by logging


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Keep log records back until the block ends."""
    listen()
    records: list[logging.LogRecord] = []
    _HANDLER.waiting = records
    try:
        yield
    finally:
        _HANDLER.waiting = None
        for record in records:
            _HANDLER.handle(record)


@contextlib.contextmanager
def progress_bar(work: str = "sending lineage", *, has_lines: bool = False) -> Iterator[Callable[[int, int], bool]]:
    # It appears only on a terminal, and only once the wait is long enough to notice. With `has_lines`, a log that is
    # not a terminal gets a line now and then.
    line_at = time.monotonic() + _SECONDS_BETWEEN_LINES
    due_at = time.monotonic() + 0.7
    bar: Any = None

    def show(done: int, total: int) -> bool:
        nonlocal bar, line_at
        if has_lines and time.monotonic() >= line_at and not (sys.stderr and sys.stderr.isatty()):
            say(f"Still {work}: {done:,} of {total:,} in this step.")
            line_at = time.monotonic() + _SECONDS_BETWEEN_LINES
        if bar is None and total and time.monotonic() > due_at and sys.stderr and sys.stderr.isatty():
            from rich import console, progress

            columns = (f"dbt-oci: {work}", progress.BarColumn(), progress.MofNCompleteColumn())
            stderr = console.Console(stderr=True)
            bar = progress.Progress(*columns, console=stderr, transient=True, redirect_stdout=False)
            bar.add_task("")
            bar.start()
        if bar and total:
            bar.update(bar.task_ids[0], completed=done, total=total)
        return True

    try:
        yield show
    finally:
        if bar:
            bar.stop()
