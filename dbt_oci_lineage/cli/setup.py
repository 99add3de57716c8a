"""`dbt-oci setup`: find the catalog, find or create the data asset, and write `dbt_oci.yml`."""

import contextlib
import dataclasses
import os
import re
import shlex
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path

import click
import yaml
from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci import auth, policy
from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.resources import PROVIDER_TYPE, CallFailed, DataAsset, Resources
from dbt_oci_lineage.cli import messages
from dbt_oci_lineage.cli.options import SettingsCommand, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.settings import values
from dbt_oci_lineage.settings.file import file_in, read_file
from dbt_oci_lineage.settings.keys import FILE_NAME, Settings, flag, lacks_partner
from dbt_oci_lineage.settings.layers import resolve
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import write_whole
from dbt_oci_lineage.util.text import some

_DEFAULT_ASSET = "dbt lineage"
# The next command needs these too.
_KEPT_FLAGS = (
    "auth_type",
    "auth_profile",
    "config_file",
    "region",
    "endpoint",
    "shared_state",
    "shared_state_endpoint",
)
_HEADING = "# Where dbt-oci sends this project's lineage. Only the targets named here publish.\n"


@click.command(cls=SettingsCommand)
@click.option("--compartment", metavar="OCID", help="Where the catalog is. Default: the tenancy.")
@click.option(
    "--asset", metavar="NAME", help=f"The data asset to use or create. Default: the only one, or {_DEFAULT_ASSET!r}."
)
@click.option("--yes", "-y", is_flag=True, help="Create the data asset without asking.")
@in_project
def setup(project: Project, compartment: str | None, asset: str | None, *, yes: bool) -> None:
    """Find the catalog and its data asset, and write dbt_oci.yml.

    Only the chosen --target will publish. An existing file is never changed.
    """

    folder, target = project.folder, _target(project)
    settings = _with_clis_profile(project.under(target)).settings
    if problems := [text for text in settings.problems if text != lacks_partner("catalog_id", "data_asset_key")]:
        raise UserError(" ".join(problems))
    client = Resources.open(Destination.partial(settings), settings).client
    catalog_id = client.destination.catalog_id or _catalog(Resources(client), compartment)
    key = _data_asset(Resources(client, catalog_id), asset, settings, yes=yes).key
    to, kind = replace(client.destination, catalog_id=catalog_id, data_asset_key=key), client.credentials.kind
    _write(folder, target, _keys(to, settings), settings)
    click.echo(f"\nThe user or machine that runs dbt needs this IAM policy:\n\n    {policy.to_import(kind, to)}")
    click.echo("\nWith these too, `dbt-oci status` can check imports and verify tables:\n")
    click.echo("".join(f"    {statement}\n" for statement in policy.to_read(kind, catalog_id)))
    click.echo("Only if you want `dbt-oci annotate`, which writes descriptions and tags, also add:\n")
    click.echo("".join(f"    {statement}\n" for statement in policy.to_annotate(kind, catalog_id)))
    click.echo(f"People who view lineage in the console need:\n\n    {policy.to_view_lineage(catalog_id)}\n")
    if isinstance(place := settings.shared_state, values.BucketAddress):
        click.echo(f"For shared state, create the bucket {place.bucket}. Whoever runs dbt for {target} needs:\n")
        click.echo(f"    {policy.to_write_shared_state(kind, place.bucket)}\n")
        click.echo("Pull requests, and anyone else who only asks questions, need:\n")
        click.echo(f"    {policy.to_read_shared_state(kind, place.bucket)}\n")
    elif not place:
        click.echo("Containers and CI keep nothing between runs. If dbt runs there, create a bucket, and add this line")
        click.echo(
            messages.printable(f"under `{target}:` in {FILE_NAME}. `dbt-oci doctor` names the policy that it needs.\n")
        )
        click.echo("    shared_state: oci://BUCKET@NAMESPACE/dbt\n")
    sandbox = " --oci-sandbox" if settings.sandbox else ""
    click.echo(messages.printable(f"Next: dbt-oci sync --target {shlex.quote(target)}{sandbox}"))


def _with_clis_profile(project: Project) -> Project:
    """Sign in as the OCI CLI does. No other command reads its file, so the profile is kept in ours."""

    is_chosen = project.settings.auth_profile or os.getenv("OCI_CLI_PROFILE")
    if is_chosen or (profile := auth.default_profile()) in (None, "", "DEFAULT"):
        return project
    messages.say(
        f"Using the OCI CLI's default profile, {profile}. A colleague can override it with DBT_OCI_AUTH_PROFILE."
    )
    flags = {**project.command.flags, flag("auth_profile"): profile}
    return dataclasses.replace(project, command=dataclasses.replace(project.command, flags=flags))


def _target(project: Project) -> str:
    targets: list[str] = []
    given = project.command.option("--target", "-t")
    with contextlib.suppress(UserError) if given else contextlib.nullcontext():  # the profile may be only in CI
        targets = list(project.outputs())
    if given and targets and given not in targets:
        messages.say(f"This machine's profile has no target {given}, only {some(targets)}.", is_warning=True)
    return given or _choose("target that is to publish", dict.fromkeys(targets, ""), "--target")


def _catalog(resources: Resources, compartment: str | None) -> str:
    compartment = values.text(compartment or resources.client.credentials.tenancy or "")
    if not re.fullmatch(r"ocid1\.(compartment|tenancy)\.[\w.-]+", compartment):
        raise UserError("Give --compartment the OCID of the catalog's compartment, like ocid1.compartment.oc1..aaaa...")
    if not (catalogs := {catalog.id: catalog.name for catalog in resources.catalogs(compartment)}):
        raise UserError(
            f"{resources.client.endpoint} has no data catalog in {compartment}. Other compartments and regions are not "
            f"searched, so give --compartment, {flag('region')} or {flag('catalog_id')}."
        )
    chosen = _choose("catalog", catalogs, flag("catalog_id"))
    messages.say(f"Using catalog {catalogs[chosen]}.")
    return chosen


def _data_asset(resources: Resources, name: str | None, settings: Settings, *, yes: bool) -> DataAsset:
    types = [kind.key for kind in resources.types() if kind.is_lineage_provider]
    assets = [asset for asset in resources.data_assets() if asset.type_key in types]
    if name:
        assets = [asset for asset in assets if name.strip().lower() in (asset.name.lower(), asset.key)]
    configured = [asset for asset in assets if asset.key == settings.data_asset_key]
    if by_key := {asset.key: asset for asset in configured or assets}:
        asset = by_key[_choose("data asset", {key: each.name for key, each in by_key.items()}, "--asset")]
        messages.say(f"Using data asset {asset.name}.")
        return asset
    name = (name or _DEFAULT_ASSET).strip()
    by_hand = (
        f"In the console, open the catalog, then Data Assets, then Create Data Asset. Name it {name!r}, choose the "
        f"type {PROVIDER_TYPE}, and run this command again."
    )
    if not types:
        raise UserError(f"The catalog lists no type like {PROVIDER_TYPE}, so no data asset was created. {by_hand}")
    if settings.dry_run or settings.sandbox:
        raise UserError(f"Data asset {name!r} does not exist, and is not created while dry_run or sandbox is on.")
    if not (yes or sys.stdin.isatty()):
        raise UserError(f"Data asset {name!r} does not exist. Add --yes to create it.")
    if not (yes or click.confirm(f"Create the data asset {name!r}, of type {PROVIDER_TYPE}?", default=True, err=True)):
        raise UserError("Nothing was created or written. To use another name, give --asset.")
    try:
        asset = resources.create_data_asset(name, types[0])
    except CallFailed as error:
        raise UserError(f"Creating data asset {name!r} failed. {error}\n{by_hand}") from None
    messages.say(f"Created data asset {name}.")
    return asset


def _choose(noun: str, names: Mapping[str, str], option: str) -> str:
    """Return one of the keys, which are the values that `option` takes."""
    if len(names) == 1:
        return next(iter(names))
    lines = [messages.printable(f"{name}  {key}".strip()) for key, name in names.items()]
    if not (names and sys.stdin.isatty()):
        raise UserError(f"Give the {noun} as {option}." + "".join(f"\n  {line}" for line in lines))
    click.echo("".join(f"  {number}. {line}\n" for number, line in enumerate(lines, 1)), err=True, nl=False)
    number: int = click.prompt(f"Number of the {noun}", type=click.IntRange(1, len(names)), err=True)
    return list(names)[number - 1]


def _keys(to: Destination, settings: Settings) -> dict[str, str]:
    kept = {
        name: str(getattr(settings, name)) for name in _KEPT_FLAGS if settings.origins.get(name, "").startswith("--")
    }
    return {"catalog_id": to.catalog_id, "data_asset_key": to.data_asset_key, **kept, "send": "changes"}


def _write(folder: Path, target: str, keys: dict[str, str], settings: Settings) -> None:
    text = yaml.safe_dump({"targets": {target: keys}}, sort_keys=False, allow_unicode=True, width=1000)
    text = f"{text.rstrip()}  # a job is sent only when its lineage differs from what the catalog has\n"
    path = file_in(folder)
    in_file = resolve({}, folder, lambda: target, transports=())
    if path and all(
        path.name in in_file.origins.get(name, "") and str(getattr(in_file, name)) == value
        for name, value in keys.items()
        if name != "send"
    ):
        messages.say(f"{path} has these ids already.")
    elif path:
        where, lines = _advice(path, target, text)
        click.echo(messages.printable(f"\n{path} exists, and is left as it is. Add these lines {where}:\n"))
        click.echo(lines, nl=False)
    elif settings.dry_run or settings.sandbox:
        click.echo(f"\n{FILE_NAME} is not written while dry_run or sandbox is on. It would hold:\n")
        click.echo(textwrap.indent(text, "    "), nl=False)
    else:
        write_whole(folder / FILE_NAME, [(_HEADING + text).encode()])
        messages.say(f"Wrote {folder / FILE_NAME}. Commit it: it holds no secret.")


def _advice(path: Path, target: str, text: str) -> tuple[str, str]:
    """Return where the lines go, and those that the file lacks.

    A second `targets:` or block of this target is an error.
    """
    lines, new = read_file(path).lines, text.splitlines(keepends=True)
    if line := lines.get(("targets", target)):
        where = f"to the `{target}:` block that starts on line {line}, in place of any of the same keys"
        return where, "".join(new[2:])
    if line := lines.get(("targets",)):
        return f"under the `targets:` on line {line}", "".join(new[1:])
    return "to it", text
