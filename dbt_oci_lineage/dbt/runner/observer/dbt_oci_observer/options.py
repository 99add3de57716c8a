"""What the wrapper asks of the observer, through a variable that the project never sees."""

from __future__ import annotations

import json
import os
from typing import Any

VARIABLE = "_DBT_OCI_OBSERVER"
OPTIONS = json.loads(os.getenv(VARIABLE) or "{}")


def restore(environment: Any) -> None:
    """Undo what the wrapper added, so that the project, and all that dbt starts, see the user's environment."""
    if environment.pop(VARIABLE, None) is None:
        return
    folders = environment.pop("PYTHONPATH", "").split(os.pathsep)
    path = os.pathsep.join(folder for folder in folders if folder != OPTIONS["folder"])
    if path or OPTIONS["had_path"]:
        environment["PYTHONPATH"] = path
