"""The Jinja that dbt allows in `profiles.yml`, `dbt_project.yml` and dbt Cloud's connections."""

import itertools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line

_REQUIRED = object()


def is_template(value: object) -> bool:
    return isinstance(value, str) and re.search(r"\{[{%#]", value) is not None


def render(value: Any, variables: Mapping[str, Any], environment: Mapping[str, str], version: str | None = None) -> Any:
    if not is_template(value):
        return value
    import datetime
    import hashlib

    import yaml
    from jinja2 import StrictUndefined, UndefinedError
    from jinja2.sandbox import SandboxedEnvironment

    jinja = SandboxedEnvironment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"], undefined=StrictUndefined)
    # Every value that we read ends up as text, so the casts need only be accepted.
    jinja.filters |= {"as_text": str, "as_number": str, "as_bool": str, "as_native": _native}
    context = {
        "env_var": _lookup(environment, "Set the environment variable {}"),
        "var": _lookup(variables, "Give {} in --vars"),
        "fromjson": json.loads,
        "tojson": json.dumps,
        "fromyaml": yaml.safe_load,
        "toyaml": yaml.safe_dump,
        "local_md5": lambda text: hashlib.md5(text.encode(), usedforsecurity=False).hexdigest(),
        **({"dbt_version": version} if version else {}),
        "set": set,
        "zip": zip,
        "modules": {"re": re, "datetime": datetime, "itertools": itertools},
    }
    try:
        return jinja.from_string(value).render(context)
    except UserError:
        raise
    except UndefinedError as error:
        fix = "Only dbt can render it, so run dbt through dbt-oci, or use env_var there."
        raise UserError(f"In the Jinja of the project or profile, {error}. {fix}") from None
    except Exception as error:
        fix = "Check it with `dbt debug`."
        raise UserError(f"Jinja in the project or profile cannot be rendered: {one_line(error)}. {fix}") from None


def _lookup(values: Mapping[str, Any], fix: str) -> Callable[..., Any]:
    def look_up(name: str, default: object = _REQUIRED) -> Any:
        if name not in values and default is _REQUIRED:
            raise UserError(f"The project or profile needs a value for {name}. {fix.format(name)}, as for dbt.")
        return values.get(name, default)

    return look_up


def _native(value: object) -> object:
    import ast

    try:
        return ast.literal_eval(str(value))
    except (ValueError, SyntaxError):
        return value
