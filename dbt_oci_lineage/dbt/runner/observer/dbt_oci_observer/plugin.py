"""dbt imports every `dbt_*` module that it can see, and makes its `plugins` anew for each invocation."""

import os

from .observer import Observer
from .options import OPTIONS, restore

plugins: list[type] = []

if OPTIONS:
    from dbt.plugins.manager import dbtPlugin

    class Plugin(dbtPlugin):  # type: ignore[misc]
        def initialize(self) -> None:
            with (observer := Observer()).noting_faults():
                observer.attach()

    plugins.append(Plugin)
    restore(os.environ)
