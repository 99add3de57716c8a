"""One invocation's lineage, from node results to outlets. It does not know where the results came from."""

from collections.abc import Iterable, Iterator
from itertools import islice

from dbt_oci_lineage.dbt.model import Column, Ending, Manifest, Measured, NodeResult, Outcome
from dbt_oci_lineage.lineage.builds import Builds
from dbt_oci_lineage.lineage.identity import Identity
from dbt_oci_lineage.lineage.jobs import Gatherer
from dbt_oci_lineage.lineage.narrator import Narrator, Story
from dbt_oci_lineage.lineage.tables import Tables
from dbt_oci_lineage.pipeline.summary import Summary
from dbt_oci_lineage.pipeline.workshop import Workshop

_STORIES_AT_ONCE = 16
_Answer = list[tuple[tuple[str, str, str], tuple[Column, ...]]]


class RunLineage:
    def __init__(self, identity: Identity, manifest: Manifest, selected: Iterable[str], workshop: Workshop) -> None:
        self._invocation, self._manifest, self._workshop = identity.invocation, manifest, workshop
        self._settings = workshop.summary.settings
        self._tables = Tables(self._invocation, manifest, self._settings)
        self._narrator = Narrator(identity, manifest, self._tables, self._settings.omit_facets)
        self._gatherer = Gatherer(manifest, selected)
        self._so_far = self._builds(None)
        self._sent: set[str] = set()
        workshop.outlets.send([self._narrator.beginning()])

    def advance(self, results: Iterable[NodeResult]) -> None:
        """While dbt runs. `live` is the one switch: it sends now what would otherwise be held in case we die."""
        runs = list(filter(None, map(self._gatherer.add, results)))
        for stories in _batches(self._narrator.stories(runs, self._so_far)):
            if self._settings.live:
                self._send(stories)
            else:
                self._workshop.outlets.hold([event for story in stories for event in story.events])

    def finish(self, results: Iterable[NodeResult], ending: Ending) -> None:
        for result in results:
            self._gatherer.add(result)
        runs = self._gatherer.runs()
        measured = self._best_answer(ending.measured)
        builds = self._so_far if ending.outcome is Outcome.ABORT and not measured.relations else self._builds(measured)
        for stories in _batches(
            self._narrator.stories([run for run in runs if run.job.name not in self._sent], builds)
        ):
            self._send(stories)
        self._workshop.outlets.send([self._narrator.ending(ending)])
        self._workshop.summary.not_run += self._gatherer.not_run
        if ending.measured.relations and ending.measured.at is None:
            builds.remember(run.results[0] for run in runs if run.job.builds and run.outcome is Outcome.COMPLETE)
            self._workshop.cache.put({self._invocation.id: list(measured.relations.items())})

    def _best_answer(self, measured: Measured) -> Measured:
        """`send-events` after a wrapped run must not replace exact columns with inferred ones."""
        earlier = self._workshop.cache.get(self._invocation.id, _Answer)
        return Measured(dict(earlier)) if earlier else measured

    def _builds(self, measured: Measured | None) -> Builds:
        workshop = self._workshop
        return Builds(self._invocation, self._manifest, self._tables, workshop.analyst, workshop.cache, measured)

    def _send(self, stories: list[Story]) -> None:
        self._workshop.outlets.send([event for story in stories for event in story.events])
        for story in stories:
            self._sent.add(story.run.job.name)
            _count(story, self._workshop.summary)


def _count(story: Story, summary: Summary) -> None:
    run = story.run
    if story.gap:
        summary.gaps[run.job.node.unique_id] = story.gap
    if run.job.kind in ("TEST", "FRESHNESS"):
        summary.checks += len(run.results)
    elif run.outcome is not Outcome.COMPLETE:
        summary.failed += 1
    elif run.job.builds:
        summary.tables += 1
        summary.tables_without_columns += story.columns is None
        summary.columns += story.columns or story.traced
        summary.traced += story.traced
        summary.untraced += story.untraced


def _batches(stories: Iterator[Story]) -> Iterator[list[Story]]:
    while batch := list(islice(stories, _STORIES_AT_ONCE)):
        yield batch
