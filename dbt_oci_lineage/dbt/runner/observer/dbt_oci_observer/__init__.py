"""Runs inside dbt's process, and tells the wrapper what dbt does.

dbt may live in another environment, so this imports only the standard library and dbt. It starts no thread. An error in
a callback would fail the user's node, so each is written to the journal and not raised. It queries the warehouse only
after dbt's last step, because a query beside dbt's own can fail or hang a good run.
"""

from .plugin import plugins

__all__ = ["plugins"]
