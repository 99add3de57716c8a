"""The secrets whose values this process has learned, and finding them in text."""

import functools
import json
import logging
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from dbt_oci_lineage.events.secrets.looks import DBTS_PREFIX, is_secret_name, is_word, looks_generated
from dbt_oci_lineage.events.secrets.passwords import MASK, MIN_LENGTH, Span, passwords_in
from dbt_oci_lineage.util.text import named_values

log = logging.getLogger(__name__)

MIN_FRAGMENT = 8
# A call of `var` or `env_var`, with its name and any default.
_LOOKUP = re.compile(r"""var\(\s*['"](\w+)['"]\s*(?:,\s*(?:default\s*=\s*)?['"]([^'"]+)['"])?""")
_NAME_PART = re.compile(r"""[\w$#./"`-]*""")
_DOTTED_OR_PATH = re.compile(r"""[\w"`]\.[\w"`]|/.*/""")
_NUMBER_IS_SECRET = re.compile(r"(?i)(?:salt|pepper|password|secret|key)$")  # and not in `token_budget: 200000`


class Known(NamedTuple):
    named: frozenset[str] = frozenset()  # a name says that they are secret
    generated: frozenset[str] = frozenset()  # they only look so, and count where code may have put them

    @property
    def all(self) -> frozenset[str]:
        return self.named | self.generated


_known = Known()
_exempt: set[str] = set()
_lock = threading.Lock()  # a sign-in may learn a secret while a profile is being read


def known() -> Known:
    return _known


def remember_secrets(named: Iterable[str | None], generated: Iterable[str] = ()) -> None:
    global _known
    secret = {value.strip() for value in named if value and len(value.strip()) >= MIN_LENGTH}
    with _lock:
        _known = Known(_known.named | (secret - _exempt), _known.generated | (set(generated) - _exempt))


def remember_environment(environment: Mapping[str, str]) -> None:
    remember_variables(environment, {}, were_given=True)


def remember_variables(variables: Mapping[str, Any], environment: Mapping[str, str], *, were_given: bool) -> None:
    """Learn the secrets among some variables. Any that `were_given` at run time is one if it looks generated."""
    named: list[str | None] = []
    for name, value in named_values(variables):
        if not _is_secret(name, value):
            continue
        if "{{" in (text := str(value)):  # dbt renders it
            named += [environment.get(variable, default) for variable, default in _LOOKUP.findall(text)]
        else:
            named += [text, *passwords_in(text)]
    suspects = [value for name, value in variables.items() if were_given or is_secret_name(str(name))]
    texts = (value.strip() for _, value in named_values(suspects) if isinstance(value, str))
    remember_secrets(named, filter(looks_generated, texts))


def remember_defaults(code: str) -> None:
    """Learn the default in a call such as `var('api_key', '...')`."""
    if "var(" in code:
        remember_secrets(default for name, default in _LOOKUP.findall(code) if is_secret_name(name))


def without_secret_values(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Learn each value of a `meta` whose key says that it is secret, and return the `meta` with those masked."""

    def masked(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: masked(str(key), item) for key, item in value.items()}
        if isinstance(value, list):
            return [masked(name, item) for item in value]
        return MASK if _is_secret(name, value) else value

    if meta:
        remember_variables(meta, {}, were_given=False)
    return {key: masked(str(key), item) for key, item in meta.items()}


def _is_secret(name: str, value: object) -> bool:
    if not is_secret_name(name) or len(str(value)) < MIN_LENGTH:
        return False
    return isinstance(value, str) or (isinstance(value, int) and bool(_NUMBER_IS_SECRET.search(name)))


def exempt(value: str, key: str, environment: Mapping[str, str], *, is_in_names: bool) -> None:
    """Stop masking the secret variables that equal this public value, which is the profile's `key`.

    dbt's own secret variables stay masked, unless the value is a part of table names.
    """
    global _known
    for variable, held in environment.items():
        held = held.strip()
        if held.lower() != value.lower() or not is_secret_name(variable):
            continue
        if is_in_names or not variable.startswith(DBTS_PREFIX):
            with _lock:
                was_masked = held in _known.named
                _exempt.add(held)
                _known = Known(_known.named - _exempt, _known.generated - _exempt)
            if was_masked and variable.startswith(DBTS_PREFIX):
                log.warning(
                    "%s is not masked: it equals the profile's %s, which is a part of table names.", variable, key
                )


def value_spans(text: str, values: frozenset[str], *, with_words: bool = True) -> Iterator[Span]:
    """Yield where the text has these values. One that is a word does not count within a longer name or a path."""
    lower = text.lower() if values else ""
    for anchor, value in _anchored(values):
        if anchor in lower and (with_words or not is_word(value)):
            spans = (match.span() for match in _pattern(value).finditer(text))
            yield from (span for span in spans if not (is_word(value) and is_in_a_name(text, span)))


def fragment_spans(text: str, values: frozenset[str]) -> Iterator[Span]:
    """Yield where the text has several consecutive characters of one of these values."""
    fragments = _fragments(values)
    for start in range(len(text) - MIN_FRAGMENT + 1) if fragments else ():
        span = start, start + MIN_FRAGMENT
        if (value := fragments.get(text[slice(*span)].lower())) and not (is_word(value) and is_in_a_name(text, span)):
            yield span


def is_in_a_name(text: str, span: Span) -> bool:
    """Return whether the span is a part of a dotted name or of a path, and not of a login such as `me/this@db`."""
    before = _NAME_PART.match(text[max(span[0] - 200, 0) : span[0]][::-1])
    after = _NAME_PART.match(text, span[1], span[1] + 200)
    assert before and after
    whole = before[0][::-1] + text[slice(*span)] + after[0]
    return bool(_DOTTED_OR_PATH.search(whole)) and not text.startswith("@", after.end())


@functools.lru_cache(maxsize=16)
def _anchored(values: frozenset[str]) -> list[tuple[str, str]]:
    """Pair each value with a part that no escaping changes, which is far quicker to look for than its pattern."""
    return [(max(re.findall(r"[A-Za-z\d]*", value), key=len).lower(), value) for value in values]


@functools.lru_cache(maxsize=1024)
def _pattern(value: str) -> re.Pattern[str]:
    """Return a pattern for the value in any letter case, since a warehouse folds names. A word keeps its case."""
    return re.compile("".join(map(_any_spelling, value)), 0 if is_word(value) else re.I)


@functools.lru_cache(maxsize=4)
def _fragments(values: frozenset[str]) -> dict[str, str]:
    spellings = [
        (text, value) for value in values for text in (value, quote(value, errors="replace"), json.dumps(value)[1:-1])
    ]
    return {
        text[at : at + MIN_FRAGMENT].lower(): value
        for text, value in spellings
        for at in range(len(text) - MIN_FRAGMENT + 1)
    }


def _any_spelling(letter: str) -> str:
    """Return a pattern for the text as it is, or as SQL, a URL, JSON or HTML would escape it, once or more."""
    if letter.isascii() and letter.isalnum():
        return letter
    in_url = "".join(f"%(?:25)*{byte:02x}" for byte in letter.encode(errors="replace"))
    in_utf16 = letter.encode("utf-16-be", "surrogatepass").hex()
    in_json = "".join(rf"\\+u{in_utf16[at : at + 4]}" for at in range(0, len(in_utf16), 4))
    others = {" ": r"|\+", "\n": r"|\\+n", "\t": r"|\\+t", "\r": r"|\\+r"}.get(letter, "")
    others += "|&(?:#\\d+|amp|lt|gt|quot);" if letter in "&<>\"'" else ""
    plain = r"\\{1,4}" if letter == "\\" else rf"\\{{0,3}}{re.escape(letter)}"
    if letter in "'\"":
        plain += "{1,2}"
    return f"(?:(?i:{in_url}|{in_json}){others}|{plain})"
