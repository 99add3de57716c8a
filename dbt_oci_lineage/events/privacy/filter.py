"""The one filter. Whatever talks to the outside takes it as an argument, and sends only what it gives back."""

import shlex
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from dbt_oci_lineage.events.event import RunEvent, masked, without_facets
from dbt_oci_lineage.events.facets import PROJECT_FACET, without_our_own
from dbt_oci_lineage.events.facts import NodeFacts, Tag
from dbt_oci_lineage.events.privacy.exclusion import Exclusion
from dbt_oci_lineage.events.project import Leftover
from dbt_oci_lineage.events.secrets.masking import scrub
from dbt_oci_lineage.events.stored import AnyEvent, StoredEvent
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.enums import EventType


class Held(NamedTuple):
    """A stored event that this process cannot judge. It stays in the outbox."""

    why: str  # it follows "Did not send 3 events", and ends with the fix


class Filter:
    """Decides what may leave for the outside. Any thread may use it.

    It starts with the settings alone, and holds stored events back until it has learned enough to judge them.
    """

    def __init__(self, settings: Settings, *, is_flush: bool = False) -> None:
        # `outbox flush` also sends the events of a target that no longer publishes.
        self.settings, self._is_flush = settings, is_flush
        self._exclusion = Exclusion(settings.exclude)
        self._lock = threading.RLock()
        self._project: str | None = None  # the one whose settings these are
        self._target = settings.target or None
        self._is_for_any_project = False
        self._own_nodes: list[str] = []  # if dbt has just parsed them
        self._knows_tags: dict[str | None, bool] = {}  # by project. False: its latest run did not parse it.
        self.lacks_other_projects = False

    @property
    def needs_tags(self) -> bool:
        """Return whether `exclude` needs more than the names of tables: their tags, packages or parents."""
        return not self._exclusion.needs_only_names

    @property
    def follows_data(self) -> bool:
        return self._exclusion.follows_data

    @property
    def needs_earlier_runs(self) -> bool:
        # Only SQL shows what reads a table without `ref`, and without a manifest only events name the tables.
        return self.follows_data or bool(self.settings.exclude and not self._own_nodes)

    @property
    def tables_excluded(self) -> int:
        return len(self._exclusion.tables_met)

    @property
    def withheld(self) -> Counter[str]:
        """Count the texts that were kept back, by the excluded name that each mentions."""
        with self._lock:
            return Counter(self._exclusion.withheld.values())

    @property
    def unmatched_patterns(self) -> tuple[str, ...]:
        with self._lock:
            return tuple(map(str, self._exclusion.unmatched))

    def speak_for(self, project: str | None, target: str | None, *, or_any_project: bool = False) -> None:
        """Say whose settings these are. With `or_any_project`, settings from outside a project apply to every one."""
        with self._lock:
            self._project, self._target = project, target
            self._is_for_any_project = or_any_project and project is None

    def learn_manifest(self, nodes: Iterable[NodeFacts]) -> None:
        """Take the nodes that dbt has just parsed. There are none if it could not parse the project."""
        if not self.settings.exclude:
            return
        with self._lock:
            self._exclusion.learn_nodes(parsed := list(nodes))
            self._own_nodes, self._knows_tags[self._project] = [each.node for each in parsed], bool(parsed)

    def learn_leftovers(self, leftovers: Iterable[Leftover]) -> None:
        """Take the tables that no node builds any more. One that was excluded by a tag or by its node stays so."""
        with self._lock:
            for each in leftovers:
                tags = tuple(Tag(tag.key, tag.value) for tag in each.tags)
                # Its node may build another table now, so it is given an id of its own.
                unique_id = each.unique_id if each.unique_id not in self._own_nodes else f"{each.unique_id}.left"
                self._exclusion.learn_nodes([NodeFacts(unique_id, (), tags, (each.table,))])

    def learn_events(self, events: Iterable[AnyEvent]) -> None:
        with self._lock:
            for event in events:
                self._exclusion.learn_event(event)

    def learn_earlier_runs(self, latest: Iterable[StoredEvent]) -> None:
        with self._lock:
            was_parsed = {}
            for event in sorted(latest, key=lambda event: event.event_time):
                if self._own_nodes and event.facts.project == self._project:  # so its tags may be outdated
                    self._exclusion.learn_flow(event)
                else:
                    self._exclusion.learn_event(event)
                if event.facts.is_invocation and event.event_type is not EventType.START:
                    was_parsed[event.facts.project] = bool(event.facts.project_nodes)
            self._knows_tags = was_parsed | self._knows_tags

    def do_without_other_projects(self) -> None:
        # Their tags cannot be read, so any table that this project does not build may be excluded.
        with self._lock:
            self.lacks_other_projects = True
            self._exclusion.exclude_what_others_build(self._own_nodes)

    def new(self, events: Sequence[RunEvent]) -> list[RunEvent]:
        """Return what may leave of events that were just made or parsed, and were masked then."""
        with self._lock:
            self.learn_events(events)
            if self.needs_tags and self._knows_tags.get(self._project) is False:
                # A parse error may name any table.
                events = [without_facets(e, ["errorMessage"]) if e.facts.is_invocation else e for e in events]
            return [allowed for event in events if (allowed := self._allowed(event))]

    def stored(self, event: RunEvent, *, is_followed: bool) -> RunEvent | Held | None:
        """Return what may leave of an event from the outbox, which was filtered under the settings and tags of its
        time.

        None if its job is now excluded.
        One that a new event of its job follows is judged as that one was, since it must not arrive later.
        """
        with self._lock:
            if held := self._held_for_its_owner(event) or (None if is_followed else self._held_for_tags(event)):
                return held
            self._exclusion.learn_event(event, is_old=True)
            return self._allowed(masked(event))

    def text(self, text: str, allowed_names: Iterable[str]) -> str | None:
        """Return the text with its secrets masked.

        Return None if it names an excluded table, other than as a part of the allowed names.
        """
        with self._lock:
            return None if self._exclusion.is_named_in(text, allowed_names) else scrub(text)

    def without_omitted_facets(self, event: StoredEvent) -> StoredEvent:
        """Remove the omitted facets for `annotate`, which sends texts from events.

        Our own facets stay, since they say which node is which.
        """
        omitted = without_our_own(self.settings.omit_facets)
        return StoredEvent.of(without_facets(event.as_run_event(), omitted)) if omitted else event

    def omits(self, facet: str) -> bool:
        return facet.lower() in map(str.lower, self.settings.omit_facets)

    def excludes_node(self, unique_id: str | None) -> bool:
        with self._lock:
            return self._exclusion.has_node(unique_id or "")

    def excludes_table(self, namespace: str, name: str) -> bool:
        with self._lock:
            return self._exclusion.has_table(namespace, name)

    def _allowed(self, event: RunEvent) -> RunEvent | None:
        omitted = self.settings.omit_facets
        if PROJECT_FACET in event.run.facets:  # it names excluded tables, and is of no use elsewhere
            event, omitted = replace(event, facts=replace(event.facts, project_nodes=())), (*omitted, PROJECT_FACET)
        return self._exclusion.apply(without_facets(event, omitted))

    def _held_for_its_owner(self, event: RunEvent) -> Held | None:
        # Another project or target has settings of its own, which may now exclude more than these do.
        project, target, own = event.facts.project, event.facts.target, self.settings
        if not (event.is_ours and project) or self._is_for_any_project:
            return None
        if project != self._project:
            fix = "Its next run sends them, and so does `dbt-oci outbox flush` in its folder"
            return Held(f"of project {project}, because only that project knows what it excludes. {fix}.")
        if not target or target == self._target:
            return None
        theirs = own.under(target)
        if (theirs.exclude, theirs.omit_facets, theirs.is_safe_to_send) != (own.exclude, own.omit_facets, True):
            fix = f"`dbt-oci outbox flush --target {shlex.quote(target)}` sends them"
            return Held(f"of target {target}, which has its own `exclude` or `omit_facets`. {fix}.")
        if theirs.route != own.route and not self._is_flush:
            fix = "`dbt-oci outbox flush` sends them, and `dbt-oci outbox list` gives the ids to drop"
            return Held(f"of target {target}, which no longer publishes to this data asset. {fix}.")
        return None

    def _held_for_tags(self, event: RunEvent) -> Held | None:
        if not self.needs_tags:
            return None
        if self.lacks_other_projects:
            return Held("from earlier runs, because `exclude` needs the tags in shared state. A later run sends them.")
        # Another producer's event may name this project's tables, but it can also be sent with no project at all.
        is_of_a_project = event.is_ours and event.facts.project is not None
        if self._knows_tags.get(event.facts.project if is_of_a_project else self._project, not is_of_a_project):
            return None
        fix = "They are sent once dbt parses the project again, as in `dbt-oci sync`"
        return Held(f"from earlier runs, because `exclude` needs the project's tags, which are not known. {fix}.")
