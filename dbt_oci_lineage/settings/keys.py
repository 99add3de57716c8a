"""Every setting: its key, its default and its meaning."""

import contextlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from dbt_oci_lineage.settings import values
from dbt_oci_lineage.settings.values import Pattern, patterns
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import nearest, some

FILE_NAME = "dbt_oci.yml"
VARIABLE_PREFIX = "DBT_OCI_"
FLAG_PREFIX = "--oci-"
HOW_TO_SET_IDS = (
    f"Run `dbt-oci setup`, or put `targets: {{prod: {{catalog_id: ..., data_asset_key: ...}}}}` in {FILE_NAME}."
)


_COMPLETE = (EventType.COMPLETE,)
auth_type = values.one_of(
    "api_key",
    "security_token",
    "instance_principal",
    "resource_principal",
    "oke_workload_identity",
    "instance_obo_user",
    cloud_shell="instance_obo_user",
    session_token="security_token",
    instance_principals="instance_principal",
    workload_identity="oke_workload_identity",
)


@dataclass(frozen=True)
class Key:
    parse: Callable[[object], Any]
    meaning: str
    # A bad value here could send the wrong thing or to the wrong place, so it stops all sending.
    guards: bool = False


def _key(parse: Callable[[object], Any], meaning: str, default: object = None, *, guards: bool = False) -> Any:
    return field(default=default, metadata={"key": Key(parse, meaning, guards)})


@dataclass(frozen=True)
class Settings:
    catalog_id: str | None = _key(values.catalog_id, "OCID of the data catalog", guards=True)
    data_asset_key: str | None = _key(values.data_asset_key, "Key of its Custom Lineage Provider asset", guards=True)
    auth_type: str | None = _key(auth_type, "How to sign in to OCI", guards=True)
    auth_profile: str | None = _key(values.text, "Profile in the OCI config file")
    config_file: Path | None = _key(values.path, "The OCI config file")
    region: str | None = _key(values.text, "Region, if not the one in the catalog's OCID")
    endpoint: str | None = _key(values.url, "URL of the service, if not the region's", guards=True)
    application_name: str | None = _key(values.text, "Name for the catalog's UI")
    event_types: tuple[EventType, ...] = _key(
        values.event_types, "The types of event that go to the catalog", _COMPLETE, guards=True
    )
    omit_facets: tuple[str, ...] = _key(values.words, "Facets to leave out, such as sql", (), guards=True)
    columns: str = _key(
        values.one_of("warehouse", "inferred"), "warehouse, or inferred to run no query for columns", "warehouse"
    )
    columns_timeout: float = _key(values.seconds, "Seconds to wait for the warehouse before columns are inferred", 15.0)
    payload_encoding: str = _key(values.one_of("base64", "plain"), "base64, or plain to send JSON as it is", "base64")
    namespace: str | None = _key(values.text, "Replaces the datasets' namespace", guards=True)
    rename: tuple[values.RenameRule, ...] = _key(values.renames, "Rules for dataset names", (), guards=True)
    send: str = _key(values.one_of("all", "changes"), "all, or changes to send only jobs that differ", "all")
    resend_after: float = _key(values.days, "Days after which an unchanged job is sent again", 7.0)
    exclude: tuple[Pattern, ...] = _key(patterns, "tag:NAME, package:NAME or globs to keep out", (), guards=True)
    live: bool = _key(values.switch, "Send each node as it finishes", default=False)
    timeout: float = _key(values.seconds, "Give up after this many seconds with no event accepted", 30.0)
    concurrency: int = _key(values.concurrency, "The most calls to make at once", 16)
    strict: bool = _key(values.switch, "Exit 3 if dbt succeeded but some lineage was not delivered", default=False)
    state_dir: Path | None = _key(values.path, "Folder of the outbox and caches")
    shared_state: values.BucketAddress | Path | None = _key(
        values.bucket_or_folder, "oci://BUCKET@NAMESPACE/PREFIX, or a folder that every machine sees", guards=True
    )
    shared_state_endpoint: str | None = _key(values.url, "URL of Object Storage, if not the region's", guards=True)
    dry_run: bool = _key(values.switch, "Send nothing", default=False, guards=True)
    sandbox: bool = _key(values.switch, "Send to a built-in stand-in on this machine", default=False, guards=True)
    dbt: Path | None = _key(values.path, "The dbt executable")

    target: str | None = None  # None: no setting depends on it
    targets: Mapping[str, "Settings"] = field(default_factory=dict)  # each in the file, and under "" any other
    origins: Mapping[str, str] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # these stop nothing
    is_safe_to_send: bool = True

    @property
    def state_folder(self) -> Path:
        return self.state_dir or _default_state_folder()

    @property
    def columns_silence(self) -> float:
        # Unless `columns_timeout` is set, a shorter `timeout` limits this wait too.
        return self.columns_timeout if "columns_timeout" in self.origins else min(self.timeout, self.columns_timeout)

    @property
    def outbox_folder(self) -> Path:
        # The sandbox has its own, so that trying it leaves the real outbox and ledger alone.
        return self.state_folder / "sandbox" if self.sandbox else self.state_folder

    @property
    def route(self) -> str | None:
        sends = self.catalog_id and self.data_asset_key and not (self.dry_run or self.sandbox)
        return f"{self.catalog_id}/{self.data_asset_key}" if sends else None

    @property
    def routes(self) -> dict[str, str | None]:
        """Return the destination of each of `targets`. None: it sends nothing."""
        return {name: settings.route for name, settings in self.targets.items()}

    def under(self, target: str) -> "Settings":
        return replace(self.targets.get(target, self.targets[""]), targets=self.targets) if self.targets else self

    def misspelt_targets(self, of_profile: Collection[str]) -> dict[str, str]:
        """Return each of `targets` that the profile lacks, with a similar one of the profile's that has no settings."""

        free = {name.lower(): name for name in of_profile if name not in self.targets}
        unknown = (name for name in self.targets if name and name not in of_profile)
        # Half alike is enough for `production` and `prod`, and too much for `prod` and `dev`.
        return {name: free[near] for name in unknown if (near := nearest(name.lower(), free, 0.55))}

    @property
    def shares_state(self) -> bool:
        # Only a target that publishes writes shared state, and answers from it.
        return bool(self.shared_state and self.route and self.is_safe_to_send)

    def checked(self) -> "Settings":
        """Raise if a setting is bad. That stops our own commands, since they have no dbt run to protect."""
        if self.problems:
            raise UserError(" ".join(self.problems))
        return self


KEYS: dict[str, Key] = {f.name: f.metadata["key"] for f in fields(Settings) if f.metadata}
FILE_ONLY = {"rename"}
_BY_SPELLING = {values.plain(name): name for name in KEYS}


def _default_state_folder() -> Path:
    import tempfile

    from platformdirs import user_state_path

    with contextlib.suppress(RuntimeError):
        if (folder := user_state_path("dbt-oci", appauthor=False)).is_absolute():
            return folder
    # There is no home folder, as in many containers.
    folder = Path(tempfile.gettempdir(), f"dbt-oci-{os.getuid()}")
    is_anothers = folder.exists() and folder.lstat().st_uid != os.getuid()
    return folder.with_name(f"{folder.name}-{os.getpid()}") if is_anothers else folder


def flag(name: str) -> str:
    return FLAG_PREFIX + name.replace("_", "-")


def key_named(written: object) -> str | None:
    return _BY_SPELLING.get(_bare(written))


def nearest_key(written: object, likeness: float = 0.6) -> str | None:
    return _BY_SPELLING.get(nearest(_bare(written), _BY_SPELLING, likeness) or "")


def how_to_set(name: str) -> str:
    return f"`{name}` in {FILE_NAME}, {VARIABLE_PREFIX}{name.upper()} or {flag(name)}"


def lacks_partner(name: str, partner: str) -> str:
    return f"{name} is set, but {partner} is not. Set {how_to_set(partner)}."


def unknown_targets(names: Sequence[str]) -> str:
    return f"{FILE_NAME} has settings for {some(names)}, but the profile has no such target."


def _bare(written: object) -> str:
    return values.plain(str(written).removeprefix(FLAG_PREFIX).removeprefix(VARIABLE_PREFIX))
