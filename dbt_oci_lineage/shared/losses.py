"""What shared state is known to have lost, for as long as that has not been made good."""

import math
from collections.abc import Sequence
from datetime import datetime, timezone

from dbt_oci_lineage.shared.lineage import latest_lineage
from dbt_oci_lineage.shared.log import History
from dbt_oci_lineage.shared.objects import Lineage, Loss
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.text import some


def pruned_before(history: History) -> float:
    return max([history.summary.pruned_before, *(record.pruned_before for record in history.records if record)])


def losses_in(history: History) -> list[Loss]:
    """A loss is made good once every project has been synced, or once the user prunes the time in which it lies."""
    losses = [*history.summary.losses, *([history.new_loss] if history.new_loss else [])]
    losses = [loss for loss in losses if loss.noticed_at > pruned_before(history)]
    lineage = latest_lineage(history) if losses else []
    return [loss for loss in losses if not _can_tell_whose(loss, lineage) or _not_synced(loss, lineage)]


def described(losses: Sequence[Loss], history: History) -> str:
    """Return the causes, and how to make them good."""
    lineage, latest = latest_lineage(history), losses[-1]
    causes = " ".join(dict.fromkeys(loss.cause for loss in losses[-3:]))
    if all(_can_tell_whose(loss, lineage) for loss in losses):
        fix = f"run `dbt-oci sync` in {some(_not_synced(latest, lineage))}"
    else:
        after = datetime.fromtimestamp(math.ceil(latest.noticed_at), timezone.utc)
        fix = (
            "run `dbt-oci sync` in every project that uses it, and publish other producers' events again. Then run "
            f"`dbt-oci shared-state prune --before {after:%Y-%m-%dT%H:%M:%SZ}`, which also deletes older history"
        )
    return f"{causes} So it may lack the lineage and tags of jobs that have not run since. To fix that, {fix}."


def _can_tell_whose(loss: Loss, lineage: Sequence[Lineage]) -> bool:
    """Return whether all that it may have held belongs to dbt projects that are still known."""
    return bool(lineage) and not loss.is_of_all_before and all(each.project for each in lineage)


def _not_synced(loss: Loss, lineage: Sequence[Lineage]) -> list[str]:
    def is_synced(each: Lineage) -> bool:
        syncs = (line for line in each.lines if line.facts.is_invocation and not line.facts.did_run)
        return any(line.type is EventType.COMPLETE and line.time.timestamp() > loss.noticed_at for line in syncs)

    return [f"project {each.project} (target {each.target})" for each in lineage if not is_synced(each)]
