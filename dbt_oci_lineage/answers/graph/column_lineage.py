"""From the column lineage of the jobs that write a table to the table's own."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from sys import intern

from msgspec import Raw, Struct, ValidationError

from dbt_oci_lineage.answers.graph.edges import Edge, TableLineage
from dbt_oci_lineage.answers.graph.model import ColumnId, Table
from dbt_oci_lineage.events.declared import Facets
from dbt_oci_lineage.events.facet_fields import ColumnLineage, InputField, Transformation
from dbt_oci_lineage.events.facets import OLDER_ROWS
from dbt_oci_lineage.events.stored import StoredDataset
from dbt_oci_lineage.util.errors import UserError

_NOT_SAID = [Transformation()]


class JobColumnLineage(Struct, frozen=True):
    """One job's column lineage of one table. That of our own events is decoded only when it is used."""

    table: str
    facet: ColumnLineage | Raw

    @classmethod
    def of(cls, output: StoredDataset, explicit: ColumnLineage | None, *, is_ours: bool) -> "JobColumnLineage | None":
        facet = explicit or (output.given.get("columnLineage") if is_ours else output.column_lineage)
        return cls(output.name, facet) if facet else None

    @property
    def may_have_older_rows(self) -> bool:
        return not isinstance(self.facet, Raw) or OLDER_ROWS.encode() in bytes(self.facet)

    def read(self) -> ColumnLineage:
        if not isinstance(self.facet, Raw):
            return self.facet
        try:
            return Facets({"columnLineage": self.facet}).column_lineage or ColumnLineage()
        except ValidationError as error:
            raise UserError(
                f"The column lineage of {self.table} is not valid: {error}. Run `dbt-oci sync` to record it again."
            ) from None


class LineageReader:
    """Spells each column as its table does."""

    def __init__(self, tables: Mapping[str, Table], id_of: Callable[[InputField], str]) -> None:
        self._id_of = id_of
        self._names = cache(lambda id: {column.name for column in tables[id].columns} if id in tables else set())

    def mentions(self, id: str, lineage: JobColumnLineage) -> Iterator[ColumnId]:
        """Yield each column that it names, as the event spells it."""

        facet = lineage.read()
        yield from ((id, name) for name in facet.fields)
        origins = (origin for field in facet.fields.values() for origin in field.input_fields)
        current = (each for each in origins if (each.transformations or _NOT_SAID)[0].description != OLDER_ROWS)
        yield from ((self._id_of(origin), origin.field) for origin in (*(facet.dataset or ()), *current))

    def of(self, id: str, lineages: Sequence[JobColumnLineage]) -> TableLineage:
        """Return the table's lineage, with the edges of every job that writes it."""

        influences: list[Edge] = []
        current: dict[str, list[Edge]] = defaultdict(list)
        older: dict[str, list[Edge]] = defaultdict(list)
        for facet in (lineage.read() for lineage in lineages):
            influences += [self._edge(each, (each.transformations or _NOT_SAID)[0]) for each in facet.dataset or ()]
            for name, field in facet.fields.items():
                name = self._spelled(id, name)
                for origin in field.input_fields:
                    ways = origin.transformations or _NOT_SAID  # the strongest first, and those of older rows last
                    if ways[0].description != OLDER_ROWS:
                        current[name].append(self._edge(origin, ways[0]))
                    if ways[-1].description == OLDER_ROWS:
                        older[name].append(self._edge(origin, next(w for w in ways if w.description == OLDER_ROWS)))
        return TableLineage(
            self._of_columns(id, current), tuple(dict.fromkeys(influences)), self._of_columns(id, older)
        )

    def _of_columns(self, id: str, edges: Mapping[str, list[Edge]]) -> dict[str, tuple[Edge, ...]]:
        names = self._names(id)
        return {name: tuple(dict.fromkeys(each)) for name, each in edges.items() if name in names}

    def _edge(self, origin: InputField, how: Transformation) -> Edge:
        id = self._id_of(origin)
        return Edge(id, self._spelled(id, origin.field), intern(how.subtype or ""), bool(how.masking))

    def _spelled(self, id: str, name: str) -> str:
        if name in (names := self._names(id)):
            return intern(name)
        return next((each for each in sorted(names) if each.lower() == name.lower()), name)
