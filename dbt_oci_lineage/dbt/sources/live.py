"""A running dbt, from the observer's journal. Its artifacts fill in whatever the journal lacks."""

import dataclasses
import logging
import uuid
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from msgspec.structs import replace

from dbt_oci_lineage.dbt import manifest, profiles, results
from dbt_oci_lineage.dbt.command import FRESHNESS, OPERATION, DbtCommand
from dbt_oci_lineage.dbt.model import Invocation, Manifest, Node, NodeResult, Outcome, Relation, RelationName
from dbt_oci_lineage.dbt.project import Project, find_project
from dbt_oci_lineage.dbt.runner.calls import Call, Calls
from dbt_oci_lineage.dbt.runner.journal import Began
from dbt_oci_lineage.dbt.runner.process import Message
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.dbt.sources import artifacts
from dbt_oci_lineage.dbt.sources.parts import FinishedRun, NodeResults, OpenConnection, RunContext, RunPart
from dbt_oci_lineage.events.event import in_utc
from dbt_oci_lineage.events.facts import RelationParts
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import count

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class RunningDbt:
    project: Project  # with the target that dbt is expected to choose
    messages: SimpleQueue[Message]
    signals: StopSignals
    started_at: datetime
    ask: Callable[[str, Collection[RelationName], Collection[RelationParts]], None]  # one call's observer

    @property
    def command(self) -> DbtCommand:
        return self.project.command

    def parts(self) -> Iterator[RunPart]:
        for call in Calls(self.messages, self.signals):
            yield from self._from_journal(call, call.began) if call.began else self._from_artifacts(call)

    def while_running(
        self, call: Call, batch: Callable[[tuple[NodeResult, ...]], NodeResults], *, holds_last: bool = False
    ) -> Iterator[RunPart]:
        """Yield the results until the observer is done.

        `holds_last` leaves the results not yet taken to go with the columns.
        """
        while not call.completed and call.read():
            if call.is_idle and not call.completed and (taken := call.take_results()):
                yield batch(taken)
        if not holds_last and (taken := call.take_results()):
            yield batch(taken)
        yield OpenConnection(partial(self.ask, call.name))
        while call.read():
            pass

    def _from_journal(self, call: Call, began: Began) -> Iterator[RunPart]:
        context = self.context(began)
        if unique_id := call.operation:
            macro = Node(unique_id=unique_id, name=NodeId.of(unique_id).name, relation=Relation(None, None, ""))
            context = replace(
                context, manifest=replace(context.manifest, nodes={**context.manifest.nodes, unique_id: macro})
            )
        yield context
        if not began.writes_json and not began.macro:
            log.info("With --no-write-json, this run's lineage is complete, but `send-events` cannot send it again.")
        yield from self.while_running(call, NodeResults, holds_last=context.settings.live)
        columns = call.columns()
        if not columns.relations or columns.fault or call.lacks_columns:
            earlier = artifacts.read_catalog(context.target_dir)
            columns = replace(columns, fallback=earlier, fault=columns.fault or earlier.fault)
        missing, faults = self._missing_results(call, context)
        yield NodeResults((*call.take_results(), *missing), columns, tuple(faults))
        yield call.ending()

    def _missing_results(self, call: Call, context: RunContext) -> tuple[list[NodeResult], list[str]]:
        """Return the results that the journal lacks, and why any cannot be had."""
        if call.is_complete:
            return call.unfinished(), []
        path = context.target_dir / artifacts.results_file(context.invocation.command)
        why = f"{path.name} is not this run's" if path.exists() else f"dbt wrote no {path.name}"
        try:
            raw = artifacts.read(path, artifacts.RawResults) if path.exists() else None
        except UserError as error:
            raw, why = None, str(error).rstrip(".")
        if raw and raw.metadata.invocation_id == context.invocation.id:
            parsed, faults = results.parse_all(raw.results, datetime.now(timezone.utc))
            missing = [result for result in parsed if result.unique_id not in call.reported]
            if missing:
                log.info("%s came from %s, because %s.", count(len(missing), "result"), path.name, call.problem)
            listed = {result.unique_id for result in parsed}
            aborted = [result for result in call.unfinished() if result.unique_id not in listed]
            missing = [artifacts.with_batch_code(result, context.manifest, path.parent) for result in missing]
            return [*missing, *aborted], list(faults)
        if call.ending().outcome is Outcome.ABORT:
            return call.unfinished(), []
        nodes = (context.manifest.nodes.get(uid) for uid in context.selected if uid not in call.reported)
        lost = sum(bool(node and not node.is_ephemeral) for node in nodes)
        if not lost:
            return [], []
        return [], [f"The results of {count(lost, 'node')} are not known: {call.problem}, and {why}."]

    def context(self, began: Began) -> RunContext:
        metadata, folder = began.manifest.metadata, Path(began.project_dir)
        profiles.learn_variables(began.declared_variables, began.given_variables, began.environment)
        invocation = Invocation(
            id=metadata.invocation_id or "",
            started_at=in_utc(metadata.invocation_started_at or metadata.generated_at or self.started_at),
            command=FRESHNESS if began.command == "freshness" else began.command,
            project_name=metadata.project_name or folder.name,
            project_version=began.project_version,
            project_dir=folder,
            profile_name=began.profile,
            target=began.target,
            profile_targets=tuple(began.targets),
            adapter=str(began.connection.get("type") or metadata.adapter_type),
            connection=profiles.as_dbt_rendered(began.connection, began.environment),
            dbt_version=metadata.dbt_version,
            full_refresh=began.full_refresh,
            defers=began.defers,
            reads_all_rows=began.reads_all_rows,
            selection=self.command.selection_hash,
        )
        chosen = dataclasses.replace(self.project, known_folder=folder, known_target=began.target)
        return RunContext(
            self._settings(chosen),
            invocation,
            manifest.parse(began.manifest),
            Path(began.target_dir),
            job_name=self.command.job_name,
            selection=self.command.selection,
            selected=tuple(began.selected),
        )

    def _from_artifacts(self, call: Call) -> Iterator[RunPart]:
        ending = call.ending()
        name = FRESHNESS if call.command == "freshness" else call.command
        command = dataclasses.replace(self.command, name=name or self.command.name)
        if command.name == OPERATION:
            if call.has_faults or (ending.outcome is Outcome.COMPLETE and call.command and not call.is_complete):
                raise UserError(f"The operation's statements are not known, because {call.problem}.")
            if ending.outcome is Outcome.COMPLETE:
                log.info(
                    "No lineage was recorded, because %s.",
                    "no statement read one table and wrote another" if call.is_complete else call.problem,
                )
            return
        project = find_project(command)
        try:
            target_dir = project.target_dir
        except UserError as error:
            if ending.outcome is Outcome.COMPLETE:
                raise
            log.debug("No project: %s", error)
            return  # dbt has said why
        raw = artifacts.read_if_written_by(command, target_dir, self.started_at)
        if raw and raw.results:
            project = artifacts.project_of(raw, command, is_its_command=True)
            log.info("Lineage comes from dbt's artifacts, with inferred columns, because %s.", call.problem)
            run = replace(artifacts.read_run(raw, project), ending=ending)
            if "--empty" in command.args or command.setting("--sample"):  # dbt 2.0's results do not say so
                run = replace(run, invocation=replace(run.invocation, reads_all_rows=False))
        else:
            project = _without_nodes(project, raw)
            is_lost = ending.outcome is not Outcome.ABORT and not raw and not call.is_complete
            is_lost &= ending.outcome is Outcome.COMPLETE or call.has_faults
            faults = (f"No lineage was recorded: {call.problem}, and dbt wrote no run results.",) if is_lost else ()
            nothing = NodeResults((), call.columns(), faults)
            nodes = artifacts.manifest_of(raw, project.target_dir) if raw else Manifest()
            run = FinishedRun(self._invocation_with_no_nodes(command, project), nodes, nothing, ending)
        run = replace(run, invocation=replace(run.invocation, selection=command.selection_hash))
        yield from run.parts(self._settings(project), project.target_dir, command.job_name, *command.selection)

    def _invocation_with_no_nodes(self, command: DbtCommand, project: Project) -> Invocation:
        invocation = Invocation(
            id=str(uuid.uuid4()),
            started_at=self.started_at,
            command=command.name,
            project_name=project.name,
            profile_name=project.profile_name,
            target=project.target_if_known(),
        )
        profiles.learn_secrets(project)  # which dbt's error may quote
        return invocation

    def _settings(self, chosen: Project) -> Settings:
        """Return the settings, which are resolved again only if dbt chose an unexpected project or target."""
        expected = self.project
        is_same = expected.folder_if_found and expected.folder.resolve() == chosen.folder.resolve()
        if is_same and expected.settings.target in (None, chosen.target_if_known()):
            return expected.settings
        return chosen.settings


def _without_nodes(project: Project, raw: artifacts.RawResults | None) -> Project:
    """Return the project of a run with no nodes.

    If it wrote no results, nothing may say whether its dbt reads `.env`.
    """
    if raw:
        return find_project(project.command, raw.metadata.dbt_version, raw.args)
    if project.dbt_version:
        return project
    target_with_dotenv = find_project(project.command, "1.12").target_if_known()
    if target_with_dotenv not in (None, project.target_if_known()):
        raise UserError("dbt wrote no run results, so it is not known whether `.env` chose its target. Give --target.")
    return project
