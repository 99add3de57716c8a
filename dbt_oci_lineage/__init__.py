"""dbt lineage for OCI Data Catalog.

dbt imports every package named `dbt_*` each time it starts, so this file imports nothing until it is asked for.
"""

__version__ = "0.3.0"
__all__ = ["OciTransport", "Report", "send_events", "sync"]

TYPE_CHECKING = False  # type checkers take it to be true, and importing `typing` would take time
if TYPE_CHECKING:
    from dbt_oci_lineage.api import Report, send_events, sync
    from dbt_oci_lineage.transport import OciTransport


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{'transport' if name == 'OciTransport' else 'api'}"), name)
