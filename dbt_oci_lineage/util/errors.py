"""The one error that users see, and exit codes."""

from dbt_oci_lineage.util.text import one_line

CHECK_FAILED, BAD_INPUT, INCOMPLETE = 1, 2, 3  # exit codes
HOW_TO_DEBUG = "For a traceback, set OPENLINEAGE_DBT_LOGGING=DEBUG."
STOPPED = "dbt-oci was stopped before it had recorded all lineage. To finish, run `dbt-oci send-events`."


class UserError(Exception):
    """Something that the user can fix. The message names the cause and the fix."""


def reason(error: Exception) -> str:
    """Return an error's words, without the number and path that OSError adds."""
    return one_line(getattr(error, "strerror", None) or error)


def bug_message(error: Exception) -> str:
    return (
        f"Lineage failed because of a bug in dbt-oci: {one_line(repr(error))}. dbt's result is not affected. "
        f"{HOW_TO_DEBUG}"
    )
