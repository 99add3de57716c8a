"""A command line, split into what is dbt's and what is ours."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path

from dbt_oci_lineage.settings import values
from dbt_oci_lineage.settings.keys import FLAG_PREFIX, KEYS, flag, key_named, nearest_key

FRESHNESS, OPERATION, SYNC = "source freshness", "run-operation", "sync"
FRESHNESS_OF_ALL = "freshness"  # dbt 2.0's, for sources and models
LINEAGE_COMMANDS = ("run", "build", "test", "seed", "snapshot", "retry", "clone", FRESHNESS, FRESHNESS_OF_ALL)
WRAPPED_COMMANDS = (*LINEAGE_COMMANDS, OPERATION)  # whose lineage only the observer can hear
CLOUD_HOST = "cloud.getdbt.com"
LIVE_FLAG = "--consume-structured-logs"
JOB_NAME_FLAG = "--openlineage-dbt-job-name"

# Their values could be mistaken for a command or for a flag of ours.
_TAKE_A_VALUE = frozenset(
    {
        *("-m", "-r", "-s", "-t", "--args", "--defer-state", "--deprecated-defer", "--deprecated-favor-state"),
        *("--deprecated-state", "--exclude", "--indirect-selection", "--inline", "--log-file-max-bytes"),
        *("--log-format", "--log-format-file", "--log-level", "--log-level-file", "--log-path", "--otel-file-name"),
        *("--partial-parse-file-path", "--printer-width", "--profile", "--profiles-dir", "--project-dir"),
        *("--record-timing-info", "--select", "--selector", "--state", "--target", "--target-path", "--threads"),
        *("--vars", "--warn-error-options"),
        *("--maximum-seed-size-mib", "--v2-parser"),  # from 1.12
        *("--compute", "--event-time-end", "--event-time-start", "--host", "--index-dir", "--invocation-id"),  # 2.0
        *("--metadata-dir", "--otel-parquet-file-name", "--packages-install-path", "--parent-span-id", "--port"),
        *("--static-analysis", "--with-sample", "--info-schema-dir", "--ai-provider", "--feature", "--state-mode"),
        *("--run-cache-mode", "--sample"),
    }
)
_SELECT = ("-s", "-m", "--select", "--model", "--models")
_NARROWING = {  # the options that leave nodes out, by their names in run_results.json
    "select": _SELECT,
    "exclude": ("--exclude",),
    "selector": ("--selector",),
    "resource_types": ("--resource-type", "--resource-types"),
    "exclude_resource_types": ("--exclude-resource-type", "--exclude-resource-types"),
}


@dataclass(frozen=True)
class DbtCommand:
    args: tuple[str, ...] = ()  # exactly what dbt gets
    name: str = ""
    flags: dict[str, object] = field(default_factory=dict)  # ours, as written
    job_name: str | None = None
    cwd: Path | None = None  # where dbt runs, if not here
    dotenv: Mapping[str, str] = field(default_factory=dict)  # what this dbt reads from a `.env` file

    @property
    def environment(self) -> Mapping[str, str]:
        return {**self.dotenv, **os.environ}

    @property
    def has_lineage(self) -> bool:
        return self.name in WRAPPED_COMMANDS

    @property
    def asks_for_help(self) -> bool:
        return bool({"-h", "--help"} & set(self.args))

    def option(self, name: str, short: str | None = None) -> str | None:
        """Return the last value given for one of dbt's options."""
        value = None
        args = iter(self.args)
        for arg in args:
            if arg in (name, short):
                value = next(args, None)
            elif arg.startswith(f"{name}="):
                value = arg.partition("=")[2]
            elif short and arg.startswith(short):
                value = arg.removeprefix(short)
            elif arg in _TAKE_A_VALUE:
                next(args, None)
        return value

    def setting(self, name: str, short: str | None = None) -> str | None:
        """Return an option, or else the variable that dbt reads in its place."""
        variable = name.removeprefix("--").replace("-", "_").upper()
        get = self.environment.get
        return self.option(name, short) or get(f"DBT_ENGINE_{variable}") or get(f"DBT_{variable}") or None

    def without(self, *options: str) -> tuple[str, ...]:
        """Return the arguments, without these options and their values."""
        kept: list[str] = []
        args = iter(self.args)
        for arg in args:
            value = list(islice(args, 1)) if arg in _TAKE_A_VALUE else []
            if arg.partition("=")[0] not in options:
                kept += [arg, *value]
        return tuple(kept)

    @property
    def selection(self) -> tuple[str, ...]:
        selected = self._values_of(*_SELECT)
        return tuple(selected or filter(None, [self.option("--selector")]))

    @property
    def selection_hash(self) -> str | None:
        given = {name: self._values_of(*options) for name, options in _NARROWING.items()}
        return selection_hash(given)

    def _values_of(self, *options: str) -> list[str]:
        values: list[str] = []
        for place, arg in enumerate(self.args):
            name, equals, value = arg.partition("=")
            if name in options:
                values += [value] if equals else takewhile(lambda a: not a.startswith("-"), self.args[place + 1 :])
        return values


def selection_hash(args: Mapping[str, object]) -> str | None:
    """Return what two commands share if they select alike, from dbt's arguments by name. None: all is selected."""
    words = []
    for name in _NARROWING:
        given = args.get(name) or []
        words += [
            f"{name}={word}" for each in (given if isinstance(given, list) else [given]) for word in str(each).split()
        ]
    return hashlib.sha256(" ".join(sorted(words)).encode(errors="replace")).hexdigest()[:12] if words else None


def parse(argv: Sequence[str]) -> DbtCommand:
    args: list[str] = []
    words: list[str] = []
    flags: dict[str, object] = {}
    rest = list(argv)
    while rest:
        arg = rest.pop(0)
        name, equals, value = arg.partition("=")
        if arg == LIVE_FLAG:
            flags[flag("live")] = True
        elif name == JOB_NAME_FLAG or name.startswith(FLAG_PREFIX):
            written, given = (name, value) if equals else _take_value(name, rest)
            earlier = flags.get(written)
            is_list = key_named(written) in ("exclude", "omit_facets")  # these may be given several times
            if is_list and earlier and isinstance(earlier, str) and given is not values.MISSING:
                given = f"{earlier},{given}"
            flags[written] = given
        else:
            args.append(arg)
            if arg in _TAKE_A_VALUE and rest:
                args.append(rest.pop(0))
            elif not arg.startswith("-"):
                words.append(arg)
    length = 2 if words[:1] == ["source"] else 1
    command = " ".join(words[:length]).replace("snapshot-freshness", "freshness")
    job_name = flags.pop(JOB_NAME_FLAG, None)
    return DbtCommand(tuple(args), command, flags, str(job_name) if job_name else None)


def _take_value(name: str, rest: list[str]) -> tuple[str, object]:
    """Return the flag's name without any `no-`, and its value, which is removed from `rest`."""
    negated = FLAG_PREFIX + name.removeprefix(f"{FLAG_PREFIX}no-")
    if _is_switch(key_named(negated)):
        return negated, False
    following = rest[0] if rest else "-"
    key = key_named(name) or nearest_key(name)
    if _is_switch(key):
        return name, rest.pop(0) if following.lower() in ("true", "false") else True
    is_unknown = key is None and name != JOB_NAME_FLAG
    if following.startswith("-") or (is_unknown and following in WRAPPED_COMMANDS):
        return name, None if name == JOB_NAME_FLAG else values.MISSING
    return name, rest.pop(0)


def _is_switch(key: str | None) -> bool:
    return key is not None and KEYS[key].parse is values.switch
