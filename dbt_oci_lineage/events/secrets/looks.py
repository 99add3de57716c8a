"""Telling a secret by its name, or by how its value looks."""

import re
from functools import lru_cache

DBTS_PREFIX = "DBT_ENV_SECRET"
_SECRET_NAME = re.compile(
    r"pass(?:word|wd|phrase)|secret(?!ar)|token(?!i[sz])|credential|authorization|bearer|_pwd|^pwd_"
    r"|(?:^|[_.-])(?:salt|pepper|hmac|pw)(?:_?(?:value|v?\d+))?$|_pass$|_auth$"
    r"|(?:api|access|private|encryption|signing|hmac|hashing|salt|crypto?|cipher|aes|ssh|auth|licen[sc]e)[_.-]?key"
)
# A name that ends as TOKEN_TYPE or SECRET_TABLE does only says something about a secret.
_ABOUT_A_SECRET = re.compile(
    r"(?:_(?:type|name|table|schema|database|identifier|column|file|path|dir|expiry|ttl|enabled|level|limit|count"
    r"|length|days|date|symbol)|^schema_authorization|max_tokens)$"
)

_WORD = re.compile(r"[A-Z]?[a-z]+(?:[_-][a-z]+)*(?:_?\d{1,4})?|[A-Z]+(?:[_-][A-Z]+)*(?:_?\d{1,4})?")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TIME = re.compile(r"\d{4}-?\d\d-?\d\d(?:[T_ ]?\d\d(?:[:-]?\d\d){0,2}(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?)?(?![A-Za-z\d])")
_COMMIT = re.compile(r"(?:.*[-_/@]g?)?[0-9a-f]{40}|(?:[a-z]+[-_/@]|v?[\d.]+-(?:\d+-)?)?g?[0-9a-f]{7,12}")
_PATH = re.compile(r"(?:~|\.{1,2})?/[a-z_.-]+/")
_SEPARATOR = re.compile(r"[-_./:@,;=+?\s]")
_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_CANNOT_BE_SAID = re.compile(r"(?i)^[^aeiouy]+$|[^aeiouy]{6}|q(?![ul]|$)|[jvxz][^aeiouycpt]|[^aeiouynrb][jx]")
_LEAST_LENGTH, _LEAST_NOISE = 10, 6


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Return whether a variable or a key of this name holds a secret."""
    lower = name.lower()
    return name.upper().startswith(DBTS_PREFIX) or bool(
        _SECRET_NAME.search(lower) and not _ABOUT_A_SECRET.search(lower)
    )


@lru_cache(maxsize=4096)
def is_word(value: str) -> bool:
    """Return whether it could as well be the name of a schema or a folder, as `analytics` and `dwh_2024` could."""
    return bool(_WORD.fullmatch(value)) and not looks_generated(value)


def looks_generated(value: str) -> bool:
    """Return whether it looks random, unlike a date, a time, a number, a commit's hash, a path or some words."""
    if len(value) < _LEAST_LENGTH or not value.isascii() or " " in value:
        return False
    if _UUID.fullmatch(value):
        return True
    if _COMMIT.fullmatch(value) or _PATH.match(value):
        return False
    parts = _SEPARATOR.split(_TIME.sub("", value))
    return sum(map(_noise, parts)) >= _LEAST_NOISE


def _noise(part: str) -> int:
    """Count the characters that belong to no word. A short part may be an abbreviation, and a number may end one."""
    letters = part.rstrip("0123456789")
    if len(letters) <= (8 if letters.isalpha() and (letters.isupper() or letters.islower()) else 4):
        return 0
    if len(re.findall(r"\d+", letters)) > 1:
        return len(letters)
    words = [run for run in _RUN.findall(letters) if len(run) > 2 and run.isalpha() and not _CANNOT_BE_SAID.search(run)]
    return len(letters) - sum(map(len, words))
