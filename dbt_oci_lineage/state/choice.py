"""The one place that chooses between local and shared state, and what the filter learns from either."""

from pathlib import Path
from typing import TYPE_CHECKING

from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.state.interface import State, Unavailable
from dbt_oci_lineage.state.local import LocalState

if TYPE_CHECKING:
    from dbt_oci_lineage.events.privacy.filter import Filter


def state_of(settings: Settings) -> State:
    return shared_state_of(settings) if settings.shares_state else LocalState(settings)


def shared_state_of(settings: Settings) -> State:
    from dbt_oci_lineage.state.shared_state import SharedState  # slow to import

    return SharedState(settings)


def teach(privacy: "Filter", state: State, target: str | None, target_dir: Path | None) -> str | None:
    """Give the filter what it needs of earlier runs. If that leaves it without tags that it needs, this says why."""
    if not (privacy.needs_earlier_runs or (privacy.needs_tags and state.has_other_projects)):
        return None
    try:
        latest = state.latest(target, target_dir)
        # On this machine, another target's run may have seen the project's tags more lately.
        newest = [] if state.has_other_projects else state.latest(None, target_dir).events
        privacy.learn_earlier_runs([*latest.events, *newest])
        problem = " ".join(latest.problems) if latest.lacks_projects else None
    except Unavailable as error:
        problem = str(error)
    if not (problem and privacy.needs_tags):
        return None
    privacy.do_without_other_projects()
    return problem
