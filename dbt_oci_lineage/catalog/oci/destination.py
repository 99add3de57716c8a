"""A data asset, and how to reach it. The outbox stores this beside the events, so it holds no secret."""

import os

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.settings.keys import Settings


class Destination(Struct, frozen=True, omit_defaults=True):
    catalog_id: str
    data_asset_key: str
    auth_type: str | None = None
    auth_profile: str | None = None
    config_file: str | None = None
    region: str | None = None
    endpoint: str | None = None
    payload_encoding: str = "base64"

    @classmethod
    def of(cls, settings: Settings) -> "Destination | None":
        return cls.partial(settings) if settings.catalog_id and settings.data_asset_key else None

    @classmethod
    def in_use(cls, settings: Settings) -> "Destination | None":
        return SANDBOX if settings.sandbox else cls.of(settings)

    @classmethod
    def with_key(cls, key: str) -> "Destination":
        catalog_id, _, data_asset_key = key.partition("/")
        return cls(catalog_id, data_asset_key)

    @classmethod
    def partial(cls, settings: Settings) -> "Destination":
        """Return a destination that may lack its ids, for `setup` to find."""
        return cls(
            settings.catalog_id or "",
            settings.data_asset_key or "",
            settings.auth_type,
            settings.auth_profile,
            os.fspath(settings.config_file) if settings.config_file else None,
            settings.region,
            settings.endpoint,
            settings.payload_encoding,
        )

    def reached_by(self, settings: Settings) -> "Destination":
        # What is set now overrides what was stored, unless it is set for another destination.
        current = Destination.of(settings)
        if current and current.key != self.key:
            return self
        access = set(self.__struct_fields__) - {"catalog_id", "data_asset_key"}
        given = {name: getattr(settings, name) for name in access if name in settings.origins}
        return replace(self, **{name: value and str(value) for name, value in given.items()})

    @property
    def key(self) -> str:
        return f"{self.catalog_id}/{self.data_asset_key}"


SANDBOX = Destination("ocid1.datacatalog.oc1.iad.sandbox", "00000000-0000-4000-8000-000000000000")
