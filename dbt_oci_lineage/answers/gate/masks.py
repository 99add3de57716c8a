"""Comparing code in which secrets are masked. Two machines, or two releases, may not mask the same values."""

import re
from difflib import SequenceMatcher

from dbt_oci_lineage.events.secrets.passwords import MASK, MASKED_NUMBER, MIN_LENGTH

_TOKEN = re.compile(
    r"""--[^\n]*|0/\* \*{5} \*/|/\*(?!\*{4}).*?\*/|'(?:[^']|'')*'|"[^"]*"|\$\$.*?\$\$|(?:\w|\*{5})+|\S""", re.S
)


def filled(code: str, other: str) -> str:
    """Return the code with each masked token replaced by the one in its place in the other code, if that fits."""
    if MASK not in code:
        return code
    tokens, others = list(_TOKEN.finditer(code)), _TOKEN.findall(other)
    matcher = SequenceMatcher(None, [token[0] for token in tokens], others)
    found: dict[int, str] = {}  # by where the token starts
    for kind, start, end, other_start, other_end in matcher.get_opcodes():
        own, theirs = tokens[start:end], others[other_start:other_end]
        # An edit may be just before the token or just after it, so the two are lined up from each end.
        pairs = [*zip(own[::-1], theirs[::-1], strict=False), *zip(own, theirs, strict=False)]
        if kind == "replace":
            found |= {token.start(): text for token, text in pairs if _fits(token[0], text)}
    return _TOKEN.sub(lambda token: found.get(token.start(), token[0]), code)


def as_nulls(sql: str) -> str:
    """Replace each masked literal with a null, which has any type."""
    return _TOKEN.sub(lambda token: "null" if MASK in token[0] and token[0][0] in "'$*" else token[0], sql)


def as_changed(code: str) -> str:
    """Give each masked value a spelling that equals no other code's."""
    return code.replace(MASKED_NUMBER, "1").replace(MASK, f"{MASK} changed")


def _fits(masked: str, text: str) -> bool:
    if MASK not in masked or not re.search(r"[\w*]", text):
        return False
    if MASK not in text and len(text) < len(masked.replace(MASK, "x" * MIN_LENGTH)) and masked[0] == "'":
        return False  # it is too short to be a secret
    is_number = masked == MASKED_NUMBER and text.isdecimal()
    return is_number or bool(re.fullmatch(".*".join(map(re.escape, masked.split(MASK))), text, re.S))
