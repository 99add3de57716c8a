"""What a catalog holds, as typed values. The shapes are those of the SDK's models; no live reply has been seen."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct
from oci.data_catalog.models import CreateDataAssetDetails, FetchEntityLineageDetails

from dbt_oci_lineage.catalog.oci import policy
from dbt_oci_lineage.catalog.oci.connection import Client, Response
from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.sandbox import Sandbox, SandboxHarvest
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line

T = TypeVar("T")
R = TypeVar("R", bound="Resources")

PROVIDER_TYPE = "Custom Lineage Provider"
_PAGE = 1000
_ASSET_READS = ("list_data_assets", "get_data_asset", "list_folders", "list_entities", "fetch_entity_lineage")


class CallFailed(UserError):
    def __init__(self, text: str, response: Response) -> None:
        super().__init__(text)
        self.headers = response.headers
        self.status = response.failure.status if response.failure else 200  # None: no answer

    @property
    def is_denied(self) -> bool:
        return self.status in (403, 404)


class SdkModel(Struct, frozen=True, rename="camel"):
    pass


class Named(SdkModel, frozen=True, kw_only=True):
    display_name: str | None = None
    lifecycle_state: str | None = None

    @property
    def name(self) -> str:
        return self.display_name or ""

    @property
    def exists(self) -> bool:
        return self.lifecycle_state not in ("DELETING", "DELETED", "FAILED")


class Catalog(Named, frozen=True, kw_only=True):
    id: str


class CatalogFolder(Named, frozen=True, kw_only=True):
    key: str


class Entity(Named, frozen=True, kw_only=True):
    key: str


class DataAsset(Named, frozen=True, kw_only=True):
    key: str
    type_key: str | None = None
    properties: dict[str, dict[str, Any]] | None = None  # not in a list's summaries


class CatalogType(SdkModel, frozen=True):
    key: str = ""
    name: str | None = None
    type_category: str | None = None

    @property
    def is_lineage_provider(self) -> bool:
        """Match the type's name loosely, since Oracle renames types and publishes no key."""
        name, category = (self.name or "").lower(), (self.type_category or "asset").lower()
        return "lineage" in name and ("custom" in name or "provider" in name) and "asset" in category


class LineageObject(SdkModel, frozen=True):
    object_key: str
    display_name: str | None = None
    parent_path: str | None = None


class Relationship(SdkModel, frozen=True):
    from_object_key: str
    to_object_key: str


class EntityLineage(SdkModel, frozen=True):
    objects: list[LineageObject] | None = None
    relationships: list[Relationship] | None = None


class Execution(SdkModel, frozen=True):
    lifecycle_state: str
    error_code: str | None = None
    error_message: str | None = None

    @property
    def has_succeeded(self) -> bool:
        return self.lifecycle_state.startswith("SUCCEEDED")

    @property
    def has_failed(self) -> bool:
        return self.lifecycle_state in ("FAILED", "CANCELED")


class LogLine(SdkModel, frozen=True):
    severity: str | None = None
    log_message: str | None = None


class _ListPage(Struct, Generic[T]):
    items: list[T]


class Resources:
    """Reads and creates catalogs and data assets.

    Each method raises CallFailed, which for missing rights names the policy that grants them.
    """

    # By the SDK's method. Any other needs READ_CATALOGS.
    rights = dict.fromkeys(_ASSET_READS, policy.READ_ASSETS) | {"create_data_asset": policy.MANAGE_ASSETS}

    def __init__(self, client: Client, catalog_id: str | None = None) -> None:
        self.client = client
        self._id = catalog_id or client.destination.catalog_id

    @classmethod
    def open(cls: type[R], to: Destination, settings: Settings, harvest: SandboxHarvest | None = None) -> R:
        # `harvest` is what the sandbox is to hold.
        credentials = None
        if settings.sandbox:
            sandbox = Sandbox(harvest=harvest)
            to, credentials = sandbox.destination(settings.payload_encoding), sandbox.credentials()
        return cls(Client(to, settings.concurrency, credentials, settings.timeout))

    def catalogs(self, compartment: str) -> list[Catalog]:
        pages = self._pages("list_catalogs", list[Catalog], compartment)
        return [catalog for page in pages for catalog in page if catalog.exists]

    def types(self) -> list[CatalogType]:
        return self._items("list_types", CatalogType)

    def type_of(self, key: str) -> CatalogType:
        return self._one("get_type", CatalogType, self._id, key)[0]

    def data_assets(self) -> list[DataAsset]:
        return [asset for asset in self._items("list_data_assets", DataAsset) if asset.exists]

    def data_asset(self, key: str) -> tuple[DataAsset, Response]:
        return self._one("get_data_asset", DataAsset, self._id, key)

    def create_data_asset(self, name: str, type_key: str) -> DataAsset:
        """Create the asset with one try, since a call that timed out may have created it."""
        details = CreateDataAssetDetails(display_name=name, type_key=type_key, description="Lineage from dbt-oci")
        return self._one("create_data_asset", DataAsset, self._id, details, tries=1)[0]

    def folders(self, asset: DataAsset) -> list[CatalogFolder]:
        return [folder for folder in self._items("list_folders", CatalogFolder, asset.key) if folder.exists]

    def entities(self, asset: DataAsset, folder: CatalogFolder) -> list[Entity]:
        return [each for each in self._items("list_entities", Entity, asset.key, folder_key=folder.key) if each.exists]

    def upstream(self, asset: DataAsset, entity: Entity) -> list[EntityLineage]:
        details = FetchEntityLineageDetails(direction="UPSTREAM")
        return list(self._pages("fetch_entity_lineage", EntityLineage, self._id, asset.key, entity.key, details))

    def execution(self, job_key: str, key: str) -> Execution:
        return self._one("get_job_execution", Execution, self._id, job_key, key)[0]

    def logs(self, job_key: str, execution_key: str) -> list[LogLine]:
        return self._items("list_job_logs", LogLine, job_key, execution_key)

    def _items(self, operation: str, shape: Any, *keys: str, **filters: str) -> list[Any]:
        pages = self._pages(operation, _ListPage[shape], self._id, *keys, **filters)
        return [item for page in pages for item in page.items]

    def _pages(self, operation: str, shape: Any, *args: object, **filters: str) -> Iterator[Any]:
        seen: set[str] = set()
        while True:
            content, response = self._one(operation, shape, *args, limit=_PAGE, **filters)
            yield content
            if not (page := response.headers.get("opc-next-page")):
                return
            if page in seen:
                raise CallFailed(f"The catalog gave the same page of {operation} twice. Try again later.", response)
            seen.add(page)
            filters["page"] = page

    def _one(self, operation: str, shape: type[T], *args: object, **options: object) -> tuple[T, Response]:
        rights = self.rights.get(operation, policy.READ_CATALOGS)
        fix = f"{operation} needs this IAM policy: {policy.in_catalog(self.client.credentials.kind, rights, self._id)}"
        response = self.client.call_with_retries(operation, fix, *args, **options)
        if response.failure:
            raise CallFailed(response.failure.reason, response)
        try:
            return msgspec.convert(response.content, shape), response
        except msgspec.ValidationError as error:
            raise CallFailed(
                f"dbt-oci could not parse the catalog's answer to {operation}: {one_line(error)}.", response
            ) from None
