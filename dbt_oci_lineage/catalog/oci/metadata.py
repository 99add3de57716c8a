"""Descriptions, tags and custom properties of harvested tables and columns.

No real catalog has answered these calls. Every guess about them is in this file, and is marked as one.
"""

import re
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

from oci.data_catalog import models

from dbt_oci_lineage.catalog.oci import policy
from dbt_oci_lineage.catalog.oci.connection import Response
from dbt_oci_lineage.catalog.oci.resources import CallFailed, Named, Resources, SdkModel

NAMESPACE = "dbt"
DESCRIPTION = "description"
PROPERTIES = OWNER, LAST_BUILT, HEALTH, CODE = "Owner", "Last built", "Health", "Code"

# A guess: the SDK states no limits. These are bytes of UTF-8.
MOST_DESCRIPTION_BYTES, MOST_VALUE_BYTES, MOST_TAG_BYTES = 4000, 1000, 255
# A guess: an update with an old etag gets OCI's usual answer.
CHANGED_SINCE_READ = 412

# A guess: the properties of a data asset or a connection that name its database, or one of Oracle's services.
_DATABASE_KEYS = ("database", "servicename", "alias")

_EDITS = ("update_entity", "update_attribute")
_EDITS_OF_TAGS = ("create_entity_tag", "create_attribute_tag", "delete_entity_tag", "delete_attribute_tag")
_READS = ("get_entity", "get_attribute", "list_attributes", "list_entity_tags", "list_attribute_tags")
_READS_OF_CONNECTIONS = ("list_connections", "get_connection")
_DEFINITIONS = ("create_namespace", "create_custom_property", "associate_custom_property")


def as_stored(text: str | None) -> str:
    """Return the text in a form for comparing. A guess: the catalog may change white space, and nothing else."""
    return " ".join((text or "").split())


def is_same_database(one: str, other: str) -> bool:
    # An Autonomous Database `bikes` has services such as `bikes_high` and `g1a2_bikes_low.adb.oraclecloud.com`.

    def names(given: str) -> set[str]:
        name = given.lower().partition(".")[0]
        service = re.fullmatch(r"(\w+)_(high|medium|low|tp|tpurgent)", name)
        # The usual `rename` rule takes off only the service's ending.
        is_autonomous = service or given.lower().endswith(".oraclecloud.com")
        name = service[1] if service else name
        return {name, name.partition("_")[2] or name} if is_autonomous else {name}

    return not names(one).isdisjoint(names(other))


class Address(NamedTuple):
    """The place of an entity, or of one of its attributes."""

    asset: str
    entity: str
    attribute: str | None = None

    @property
    def kind(self) -> str:
        return "attribute" if self.attribute else "entity"

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(filter(None, self))


class Member(SdkModel, frozen=True):
    """A custom property, with its value on one item."""

    key: str | None = None
    display_name: str | None = None
    namespace_name: str | None = None
    value: str | None = None


class CatalogObject(Named, frozen=True, kw_only=True):
    """An entity or an attribute."""

    key: str
    type_key: str | None = None
    description: str | None = None
    custom_property_members: list[Member] | None = None

    def texts(self, properties: Mapping[str, str]) -> dict[str, str]:
        """Return its texts by field. `properties` has our properties' keys, by name."""
        values = {member.key: member.value or "" for member in self.custom_property_members or ()}
        return {DESCRIPTION: self.description or ""} | {name: values.get(key, "") for name, key in properties.items()}


class CatalogTag(SdkModel, frozen=True):
    key: str
    name: str | None = None
    term_key: str | None = None  # if it is a link to a glossary term


class _Defined(Named, frozen=True, kw_only=True):
    key: str


class _Connected(SdkModel, frozen=True):
    """A data asset, or one of its connections."""

    properties: dict[str, dict[str, Any]] | None = None

    @property
    def databases(self) -> list[str]:
        values = (self.properties or {}).get("default", {})
        return [str(value) for key, value in values.items() if key.lower() in _DATABASE_KEYS and value]


class _TypeDetails(SdkModel, frozen=True):
    custom_properties: list[Member] | None = None


class Metadata(Resources):
    # A guess, for namespaces: Oracle's list of permissions does not name these calls.
    rights = (
        Resources.rights
        | dict.fromkeys((*_READS, *_READS_OF_CONNECTIONS), policy.READ_ASSETS)
        | dict.fromkeys((*_EDITS, *_EDITS_OF_TAGS), policy.USE_ASSETS)
        | dict.fromkeys(("list_namespaces", "list_custom_properties", *_DEFINITIONS), policy.MANAGE_NAMESPACES)
    )

    def databases(self, asset: str) -> list[str]:
        """Return the names that a data asset gives its database, or else those that its connections give."""
        if names := self._one("get_data_asset", _Connected, self._id, asset)[0].databases:
            return names
        keys = [each.key for each in self._items("list_connections", _Defined, asset) if each.exists]
        connections = [self._one("get_connection", _Connected, self._id, asset, key)[0] for key in keys]
        return [name for connection in connections for name in connection.databases]

    def item(self, address: Address) -> tuple[CatalogObject, str]:
        """Return the entity or attribute, with its etag."""
        item, response = self._one(f"get_{address.kind}", CatalogObject, self._id, *address.keys)
        if not (etag := response.headers.get("etag")):
            raise CallFailed("The catalog gave no etag, so an update could replace someone's edit.", response)
        return item, etag

    def attributes(self, entity: Address) -> list[CatalogObject]:
        return self._items("list_attributes", CatalogObject, *entity.keys, lifecycle_state="ACTIVE")

    def update(
        self, address: Address, item: CatalogObject, etag: str, texts: Mapping[str, str], keys: Mapping[str, str]
    ) -> None:
        """Set these fields, and send the others back, since the catalog may replace where it could merge.

        A guess: an empty text clears a field.
        """
        ours = {key: Member(key, name, NAMESPACE, texts[name]) for name, key in keys.items() if name in texts}
        # A property with several values may be listed once for each.
        others = [
            each for each in item.custom_property_members or () if each.key not in ours and each.value is not None
        ]
        usages = [
            models.CustomPropertySetUsage(
                key=each.key, display_name=each.display_name, namespace_name=each.namespace_name, value=each.value
            )
            for each in (*others, *ours.values())
        ]
        shape = models.UpdateAttributeDetails if address.attribute else models.UpdateEntityDetails
        details = shape(description=texts.get(DESCRIPTION, item.description), custom_property_members=usages or None)
        self._one(f"update_{address.kind}", CatalogObject, self._id, *address.keys, details, if_match=etag)

    def tags(self, address: Address) -> list[CatalogTag]:
        return self._items(f"list_{address.kind}_tags", CatalogTag, *address.keys, lifecycle_state="ACTIVE")

    def add_tag(self, address: Address, name: str) -> None:
        self._create(f"create_{address.kind}_tag", *address.keys, models.CreateTagDetails(name=name))

    def delete_tag(self, address: Address, tag: CatalogTag) -> None:
        self._one(f"delete_{address.kind}_tag", object, self._id, *address.keys, tag.key)

    def properties(self, namespace: str | None = None) -> dict[str, str]:
        """Return the keys of those of our custom properties that exist, by name."""
        if not (namespace := namespace or self._namespace()):
            return {}
        listed = self._items("list_custom_properties", _Defined, namespace)
        return {name: key for name in PROPERTIES if (key := _first(listed, name))}

    def create_properties(self) -> dict[str, str]:
        # Names need not be unique, so each is listed again: two runs at once then choose the same one.
        if not (namespace := self._namespace()):
            self._create("create_namespace", models.CreateNamespaceDetails(display_name=NAMESPACE))
            namespace = self._namespace()
        if namespace:
            existing = self.properties(namespace)
            for name in (name for name in PROPERTIES if name not in existing):
                # TEXT for Last built too, since the format of DATE is not stated.
                details = models.CreateCustomPropertyDetails(
                    display_name=name, data_type="TEXT", is_editable=True, is_filterable=True, is_shown_in_list=True
                )
                self._create("create_custom_property", namespace, details)
        if len(keys := self.properties(namespace)) < len(PROPERTIES):
            raise CallFailed("The catalog does not list the custom properties yet. Run this again.", Response())
        return keys

    def associate(self, type_key: str, keys: Mapping[str, str]) -> None:
        # A guess: a type needs this before its items take a value. It adds, since another call takes away.
        existing = {
            each.key for each in self._one("get_type", _TypeDetails, self._id, type_key)[0].custom_properties or ()
        }
        if missing := [key for key in keys.values() if key not in existing]:
            details = models.TypeCustomPropertyDetails(custom_property_ids=missing)
            self._create("associate_custom_property", type_key, details)

    def _namespace(self) -> str | None:
        return _first(self._items("list_namespaces", _Defined, display_name=NAMESPACE), NAMESPACE)

    def _create(self, operation: str, *args: Any) -> None:
        self._one(operation, object, self._id, *args, opc_retry_token=uuid.uuid4().hex)


def _first(listed: list[_Defined], name: str) -> str | None:
    return min((each.key for each in listed if each.name == name and each.exists), default=None)
