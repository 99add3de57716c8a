"""Where the tables that dbt built are now, after hooks have renamed or swapped them."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.events.ids import JobRole
from dbt_oci_lineage.lineage.analyzer import Model, ModelAnalyzer
from dbt_oci_lineage.lineage.jobs import JobRun
from dbt_oci_lineage.lineage.naming import NamedTable
from dbt_oci_lineage.lineage.schemas import ColumnsOf, Moves
from dbt_oci_lineage.lineage.sql.analysis import Analysis, Origin, OutputColumn


class _Move(Struct, frozen=True):
    built: NamedTable
    job: str = ""  # the one whose statement gave the table its last name
    sql: str = ""


class Renames:
    def __init__(self, runs: Iterable[JobRun], analyzer: ModelAnalyzer) -> None:
        self._built: set[NamedTable] = set()
        self._by_name: dict[NamedTable, _Move] = {}  # by the name that each has now
        for run in sorted(runs, key=lambda run: (run.results[0].ended_at, not run.job.builds)):
            if run.job.builds:
                table = analyzer.namer.of(run.job.node)
                self._built.add(table)
                self._by_name[table] = _Move(table)
            elif run.job.runs_statements and run.job.role is not JobRole.MATERIALIZATION:
                self._follow(run, analyzer)

    @property
    def moves(self) -> Moves:
        places = {move.built: name for name, move in self._by_name.items()}
        return {table: places.get(table) for table in self._built if places.get(table) != table}

    def written(self, run: JobRun, columns_of: ColumnsOf) -> Iterator[Model]:
        # A table that was swapped in has the columns of the one that dbt built.
        for table, move in self._by_name.items():
            if move.job == run.job.name and table != move.built:
                columns = [OutputColumn(c.name, (Origin(0, c.name),)) for c in columns_of(move.built) or ()]
                analysis = Analysis((move.built.stored,), tuple(columns))
                result = replace(run.results[0], code=move.sql)
                yield Model(run.job.node, result, table, (move.built,), analysis, (move.built,))

    def _follow(self, run: JobRun, analyzer: ModelAnalyzer) -> None:
        result, own = run.results[0], analyzer.namer.of(run.job.node)
        for rename in analyzer.renames(run):
            old, new = analyzer.namer.named(rename.old), analyzer.namer.named(rename.new)
            if own in (old, new) and rename.statement < len(result.statements) - result.post_hooks:
                continue  # a pre-hook moved the table that was there before the build
            self._by_name.pop(new, None)
            if move := self._by_name.pop(old, None):
                self._by_name[new] = _Move(move.built, run.job.name, result.statements[rename.statement])
