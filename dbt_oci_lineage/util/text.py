"""Helpers for text, and for the wording of messages."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

log = logging.getLogger(__name__)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int = 5) -> str:
    """List the first few names. Under the log level DEBUG, list them all."""

    if len(names) <= limit + 1 or log.isEnabledFor(logging.DEBUG):
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"


def one_line(error: object, limit: int = 300) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def markdown(text: str) -> str:
    """Escape the text, so that users' text stays text."""
    return re.sub(r"([\\`*_\[\]<>|&~#@$!])", r"\\\1", " ".join(text.split()))


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, list(choices), n=1, cutoff=likeness)), None)


def duration(seconds: float) -> str:
    """Say a length of time roughly, as a person would."""
    day = 86_400
    for unit, size in (("year", 365 * day), ("month", 30 * day), ("day", day), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return count(int(seconds // size), unit)
    return count(int(seconds), "second")


def named_values(value: object, name: str = "") -> Iterator[tuple[str, object]]:
    """Yield each plain value within nested YAML or JSON, with the nearest key above it."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_values(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from named_values(item, name)
    else:
        yield name, value


def code_block(text: str, language: str) -> str:
    """Return a block of Markdown whose fence is longer than any run of backticks in the text."""
    fence = "```" + max(re.findall("`*", text))
    return f"{fence}{language}\n{text}\n{fence}"
