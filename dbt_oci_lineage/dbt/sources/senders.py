"""Which nodes can send a statement while they are compiled, by the words of their Jinja.

It is for dbt 2.0, where no statement can be stopped, so it says yes whenever it cannot tell.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from jinja2 import Environment, TemplateSyntaxError
from msgspec import Struct

from dbt_oci_lineage.dbt.model import Manifest
from dbt_oci_lineage.util.reach import closure

_NAMED_BY_TEXT = re.compile(r"""\b(?:adapter \. dispatch|var) \( (?:macro_name = )?['"](\w+)['"] [,)]""")
_TEXT = re.compile(r"""(?<!\S)['"]\S*""")
# The adapter's methods that send nothing, or only its own queries of the data dictionary.
_HARMLESS_METHOD = re.compile(
    r"\badapter \. (?:type|quote\w*|convert_type|get_relation|get_columns_in_relation|get_missing_columns|list_\w+"
    r"|check_schema_exists|Relation|Column)\b"
)
_CAN_SEND = {"adapter", "run_query", "statement", "render", "context"}  # the last two can reach any macro


class _Macro(Struct, frozen=True):
    name: str
    macro_sql: str = ""


class Macros(Struct, frozen=True):
    """The macros of a manifest."""

    macros: dict[str, _Macro] = {}


def senders(manifest: Manifest, macros: Macros, variables: Iterable[tuple[str, Any]]) -> set[str]:
    """Return the unique ids of the nodes whose code, macros, variables or ephemeral parents can send a statement."""
    code: dict[str, list[str]] = defaultdict(list)  # under each name that leads to it
    for macro in macros.macros.values():
        for name in {macro.name, macro.name.partition("__")[2]} - {""}:
            code[name].append(macro.macro_sql)
    for name, value in variables:  # dbt renders a variable's value
        code[name].append(str(value))
    for unique_id, node in manifest.nodes.items():
        code[unique_id].append(node.raw_code)
    ephemeral = {unique_id for unique_id, node in manifest.nodes.items() if node.is_ephemeral}

    @cache
    def used_by(name: str) -> set[str]:
        parents = manifest.nodes[name].parents if name in manifest.nodes else ()
        return ephemeral.intersection(parents).union(*map(_names_in, code[name]))

    return {unique_id for unique_id in manifest.nodes if closure([unique_id], used_by) & _CAN_SEND}


def _names_in(code: str) -> set[str]:
    """Return the names that its Jinja uses, with those that it gives to `adapter.dispatch` and `var` as text."""
    try:
        tokens = [(kind, text) for _, kind, text in Environment().lex(code)]
    except TemplateSyntaxError:
        return _CAN_SEND
    outline = " ".join("".join(text.split()) for kind, text in tokens if kind in ("name", "operator", "string"))
    outline = _HARMLESS_METHOD.sub("", _NAMED_BY_TEXT.sub(r"\1", outline))
    return set(_TEXT.sub("", outline).split())
