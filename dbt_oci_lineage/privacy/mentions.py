"""Finding the names of excluded tables in any text."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

Span = tuple[int, int]

# Names are compared word by word, so that write_offs is also found in "Write offs", WriteOffs and ref_write_offs_.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]")
_ESCAPE = re.compile(r"\\[nrt]")
_HASH_OR_UUID = re.compile(r"[0-9a-f-]{32,}", re.I)
_NAME_LETTER = r"[\w$#]"
_DOT = r"""[\\"`\]]*(?:\.|\s+\.\s*)[\\"`\[]*"""


class Mentions:
    def __init__(self, names: Iterable[str], globs: Iterable[str], other_names: Iterable[str]) -> None:
        """`other_names` are those of the tables that are not excluded."""
        names, globs = list(names), list(globs)
        names += [_endings(glob)[-1] for glob in globs if not re.search(r"[*?\[]", _endings(glob)[-1])]
        self._names = {"".join(_WORD.findall(ending)).lower() for name in names for ending in _endings(name)}
        self._beginnings = {name[:end] for name in self._names for end in range(1, len(name) + 1)}
        expressions = "|".join(expression for glob in globs for expression in _expressions(glob))
        self._globs = re.compile(rf"(?<!{_NAME_LETTER})(?:{expressions or '(?!)'})(?!{_NAME_LETTER})", re.I)
        self._other_names = list(other_names)
        self._found: dict[str, list[Span]] = {}

    def spans(self, text: str, allowed: Iterable[str] = ()) -> list[Span]:
        """Find where the text names an excluded table.

        A part of a longer name that is allowed, such as my_write_offs, does not count.
        """
        if not (spans := self._all_spans(text)):
            return []
        lower, covers = text.lower(), []
        for name in (*self._longer_names, *allowed):
            if (name := name.lower()) == lower:
                return []
            if name and name in lower:
                covers += [each.span() for each in re.finditer(re.escape(name), lower)]
        return [span for span in spans if not any(span != c and c[0] <= span[0] and span[1] <= c[1] for c in covers)]

    def has_full_name(self, text: str) -> bool:
        """Return whether the text has a name with its schema, and not as a part of a longer word."""
        for start, end in self._all_spans(text):
            if "." in text[start:end] and not re.search(r"\w", text[start - 1 : start] + text[end : end + 1]):
                return True
        return False

    @cached_property
    def _longer_names(self) -> set[str]:
        names = {_endings(name)[-1] for name in self._other_names if " " not in name}
        return {name for name in names if self._all_spans(name) and (0, len(name)) not in self._all_spans(name)}

    def _all_spans(self, text: str) -> list[Span]:
        if text not in self._found:
            if len(self._found) > 20_000:
                self._found.clear()
            readings = () if _HASH_OR_UUID.fullmatch(text) else {text, _ESCAPE.sub("  ", text)}
            self._found[text] = sorted({span for reading in readings for span in self._search(reading)})
        return self._found[text]

    def _search(self, text: str) -> Iterator[Span]:
        yield from (match.span() for match in self._globs.finditer(text))
        words = list(_WORD.finditer(text))
        for first in range(len(words)):
            joined, last = "", first
            while last < len(words) and (joined := joined + words[last][0].lower()) in self._beginnings:
                if joined in self._names:
                    yield words[first].start(), words[last].end()
                last += 1


def _endings(name: str) -> list[str]:
    """Return the name with its schema, and then alone. A file goes by its last part."""
    if "/" in name:
        return [name.rstrip("/").rpartition("/")[2]]
    parts = name.split(".")
    return [".".join(parts[-2:]), parts[-1]]


def _expressions(glob: str) -> Iterator[str]:
    """SQL may leave out a name's first parts. A last part such as `s*` would match too much alone."""
    parts = glob.split(".")
    for start in range(max(len(parts) - 1, 1)):
        if "".join(parts[start:]).strip("*?"):
            yield _DOT.join(map(_part_expression, parts[start:]))


def _part_expression(part: str) -> str:
    if part == "*":
        return f"{_NAME_LETTER}+"
    wildcards = {"*": f"{_NAME_LETTER}*", "?": _NAME_LETTER}
    return "".join(wildcards.get(letter) or re.escape(letter) for letter in re.sub(r"\[.+?\]", "?", part))
