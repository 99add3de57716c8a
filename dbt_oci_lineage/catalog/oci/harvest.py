"""Finding the table that the catalog has harvested for one of our datasets."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from dbt_oci_lineage.catalog.oci.resources import CallFailed, DataAsset, Entity, Resources
from dbt_oci_lineage.events.ids import DatasetId


class Harvested(NamedTuple):
    asset: DataAsset
    schema: str
    entity: Entity


class Harvest:
    """What every data asset holds in the schemas of these tables. Each schema is listed once."""

    def __init__(self, resources: Resources, tables: Iterable[DatasetId]) -> None:
        self.problem: str | None = None  # why some may be missing
        self._schemas = {table.place[0].lower() for table in tables if table.place}
        self._tables: dict[tuple[str, str], list[Harvested]] = defaultdict(list)
        try:
            assets = resources.data_assets()
        except CallFailed as error:
            self.problem, assets = str(error), []
        own_key = resources.client.destination.data_asset_key
        provider_type = next((asset.type_key for asset in assets if asset.key == own_key), None)
        for asset in assets:
            if asset.key != own_key and not (provider_type and asset.type_key == provider_type):
                self._add(resources, asset)

    def of_any_case(self, table: DatasetId) -> list[Harvested]:
        schema, name = table.place or ("", "")
        return self._tables.get((schema.lower(), name.lower()), [])

    def find(self, table: DatasetId, but_not: Collection[Harvested] = ()) -> list[Harvested]:
        alike = [each for each in self.of_any_case(table) if each not in but_not]
        if len({each.asset.key for each in alike}) == 1:  # Oracle may have both ORDERS and "Orders"
            return [each for each in alike if (each.schema, each.entity.name) == table.place] or alike
        return alike

    def _add(self, resources: Resources, asset: DataAsset) -> None:
        try:
            folders = [folder for folder in resources.folders(asset) if folder.name.lower() in self._schemas]
            for folder in folders:
                for entity in resources.entities(asset, folder):
                    table = Harvested(asset, folder.name, entity)
                    self._tables[folder.name.lower(), entity.name.lower()].append(table)
        except CallFailed as error:
            self.problem = f"Data asset {asset.name} cannot be listed. {error}"
