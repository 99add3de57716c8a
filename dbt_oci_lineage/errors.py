"""The one error that users see, and the words that messages share."""

from collections.abc import Iterable

CHECK_FAILED, BAD_INPUT, INCOMPLETE = 1, 2, 3  # exit codes


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the fix."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_line(error: object, limit: int = 300) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."


def nearest(word: str, choices: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, list(choices), n=1)), None)
