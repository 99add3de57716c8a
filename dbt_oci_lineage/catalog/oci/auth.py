"""Every way to sign in to OCI, chosen as the OCI CLI chooses it."""

import base64
import configparser
import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import oci
from msgspec import Struct
from oci.auth import signers

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.events.secrets.known import remember_secrets
from dbt_oci_lineage.settings.keys import auth_type
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import expanded, read_text
from dbt_oci_lineage.util.text import one_line

_VARIABLES = {
    key: f"OCI_CLI_{key.upper()}"
    for key in ("user", "tenancy", "fingerprint", "region", "key_file", "key_content", "security_token_file")
} | {"pass_phrase": "OCI_CLI_PASSPHRASE", "delegation_token_file": "OCI_CLI_DELEGATION_TOKEN_FILE"}


class Profile(Struct, frozen=True):
    values: Mapping[str, str]
    name: str
    file: Path
    is_in_file: bool
    own_keys: frozenset[str]  # without those that it inherits from [DEFAULT]

    def need(self, key: str) -> str:
        if key in self.values:
            return self.values[key]
        if self.is_in_file:
            raise UserError(f"Profile {self.name} in {self.file} has no {key}. Add it, or set {_VARIABLES[key]}.")
        lack = f"{self.file} has no profile {self.name}" if self.file.exists() else f"There is no {self.file}"
        fix = "Run `oci setup config`, or set config_file, auth_profile or auth_type."
        raise UserError(f"{lack}, and {_VARIABLES[key]} is not set. {fix}")

    def path(self, key: str) -> Path:
        return expanded(self.need(key))

    def secret_in(self, key: str) -> str:
        text = read_text(self.path(key)).strip()
        remember_secrets([text])
        return text


class Credentials(Struct, frozen=True):
    kind: str
    signer: Any
    region: str | None = None
    token_file: Path | None = None  # which someone else may renew while we run
    tenancy: str | None = None


def sign_in(destination: Destination) -> Credentials:
    profile = _profile(destination)
    kind = destination.auth_type or _kind(profile)
    if kind == "instance_principal" and "delegation_token_file" in profile.values:
        kind = "instance_obo_user"
    try:
        signer = _SIGNERS[kind](profile)
    except UserError:
        raise
    except Exception as error:
        reason = one_line(getattr(error, "message", error), 200)
        raise UserError(f"Signing in to OCI as {kind} failed: {reason}. {_FIXES.get(kind, '')}".strip()) from None
    token_key = {"security_token": "security_token_file", "instance_obo_user": "delegation_token_file"}.get(kind)
    region = profile.values.get("region") or getattr(signer, "region", None)
    tenancy = getattr(signer, "tenancy_id", None) or profile.values.get("tenancy")
    return Credentials(kind, signer, region, profile.path(token_key) if token_key else None, tenancy)


def ca_bundle() -> str | None:
    names = ("OCI_CLI_CERT_BUNDLE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
    for name in filter(os.getenv, names):
        if not (path := expanded(os.environ[name])).exists():
            raise UserError(f"{name} names {path}, which does not exist. Fix it, or unset it.")
        return str(path)
    return None


def _profile(destination: Destination) -> Profile:
    given = destination.config_file or os.getenv("OCI_CLI_CONFIG_FILE")
    file = expanded(given or "~/.oci/config")
    if not given and not file.exists():
        file = expanded(os.getenv("OCI_CONFIG_FILE") or file)
    name = destination.auth_profile or os.getenv("OCI_CLI_PROFILE") or "DEFAULT"
    parser = _sections_in(file, name)
    defaults, own = (dict(parser[section]) if section in parser else {} for section in ("DEFAULT", name))
    stored = defaults | own if name in parser else {}
    variables = {key: os.environ[variable] for key, variable in _VARIABLES.items() if os.getenv(variable)}
    written = stored | variables
    values = {key: value if key == "pass_phrase" else value.strip().strip("\"'") for key, value in written.items()}
    remember_secrets([values.get("pass_phrase"), values.get("key_content")])
    return Profile(values, name, file, bool(stored), frozenset(own | variables))


def default_profile() -> str | None:
    """Return the `default_profile` of the OCI CLI, from the first of its files that exists."""

    places = ("~/.oci/oci_cli_rc", os.getenv("OCI_CLI_RC_FILE"), "~/.oci/cli-defaults")
    file = next((path for path in map(expanded, filter(None, places)) if path.exists()), None)
    section = "OCI_CLI_SETTINGS"
    return _sections_in(file, section).get(section, "default_profile", fallback=None) if file else None


def _sections_in(file: Path, wanted: str) -> configparser.ConfigParser:
    # Not oci.config: it fails on a byte order mark, UTF-16, a repeated key, or a key_file that a variable overrides.
    parser = configparser.ConfigParser(interpolation=None, strict=False, default_section="")
    try:
        parser.read_string(read_text(file) if file.exists() else "")
    except configparser.Error:  # its message quotes the line, which may hold a pass phrase
        raise UserError(
            f"{file} is not an OCI config file. It needs a [{wanted}] line, then key=value lines."
        ) from None
    return parser


def _kind(profile: Profile) -> str:
    """Choose how to sign in.

    A principal is used only if it is asked for: away from OCI, looking for the metadata service takes minutes.
    """
    telling = {"authentication_type", "security_token_file", "user"}
    keys = telling & profile.own_keys or telling & profile.values.keys()
    in_profile = profile.values["authentication_type"] if "authentication_type" in keys else None
    if chosen := os.getenv("OCI_CLI_AUTH") or in_profile:
        try:
            return auth_type(chosen)
        except ValueError as error:
            origin = "OCI_CLI_AUTH" if os.getenv("OCI_CLI_AUTH") else f"authentication_type in {profile.file}"
            raise UserError(f"{origin} {error}.") from None
    return "security_token" if "security_token_file" in keys and "user" not in keys else "api_key"


def _with_private_key(profile: Profile, load: Callable[[str, str | None], Any]) -> Any:
    """Call `load` with the key's text and its pass phrase."""

    content = profile.values.get("key_content", "").replace("\\n", "\n")  # as CI stores a secret on one line
    place = "OCI_CLI_KEY_CONTENT" if content else profile.path("key_file")
    pem = content or profile.secret_in("key_file")
    try:
        return load(pem, profile.values.get("pass_phrase"))
    except (oci.exceptions.ClientError, ValueError, TypeError):
        if "ENCRYPTED" in pem:
            fix = "Set pass_phrase or OCI_CLI_PASSPHRASE."
            raise UserError(f"The key in {place} needs its pass phrase. {fix}") from None
        raise UserError(f"{place} is not a private key. Give the PEM file that came with the API key.") from None


def _api_key(profile: Profile) -> Any:
    tenancy, user, fingerprint = map(profile.need, ("tenancy", "user", "fingerprint"))

    def signer(pem: str, pass_phrase: str | None) -> Any:
        return oci.signer.Signer(tenancy, user, fingerprint.lower(), None, pass_phrase, private_key_content=pem)

    return _with_private_key(profile, signer)


def _security_token(profile: Profile) -> Any:
    token = profile.secret_in("security_token_file")
    fix = f"Run `oci session authenticate --profile-name {profile.name}`."
    try:
        expires_at = float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{profile.path('security_token_file')} does not hold a session token. {fix}") from None
    if expires_at < time.time():
        raise UserError(f"The OCI session token has expired. {fix}")
    return signers.SecurityTokenSigner(token, _with_private_key(profile, oci.signer.load_private_key))


def _instance_options() -> dict[str, Any]:
    # The SDK's own retries would hold a job for minutes; the outbox does the waiting instead.
    twice = oci.retry.RetryStrategyBuilder(max_attempts=2, retry_max_wait_between_calls_seconds=1).get_retry_strategy()
    return {
        "federation_endpoint": os.getenv("OCI_CLI_FEDERATION_ENDPOINT"),
        "federation_client_cert_bundle_verify": ca_bundle(),
        "retry_strategy": twice,
        "federation_client_retry_strategy": twice,
    }


def _workload_identity(_: Profile) -> Any:
    return signers.get_oke_workload_identity_resource_principal_signer(
        service_account_token_path=os.getenv("OCI_KUBERNETES_SERVICE_ACCOUNT_TOKEN_PATH"),
        service_account_token=os.getenv("OCI_KUBERNETES_SERVICE_ACCOUNT_TOKEN_STRING"),
    )


_SIGNERS: dict[str, Callable[[Profile], Any]] = {
    "api_key": _api_key,
    "security_token": _security_token,
    "instance_principal": lambda _: signers.InstancePrincipalsSecurityTokenSigner(**_instance_options()),
    "instance_obo_user": lambda profile: signers.InstancePrincipalsDelegationTokenSigner(
        delegation_token=profile.secret_in("delegation_token_file"), **_instance_options()
    ),
    "resource_principal": lambda _: signers.get_resource_principals_signer(),
    "oke_workload_identity": _workload_identity,
}
_FIXES = {
    "instance_principal": "It works only on an OCI compute instance; elsewhere choose another auth_type.",
    "instance_obo_user": "It works only in Cloud Shell; elsewhere choose another auth_type.",
    "resource_principal": "It works only where OCI sets the OCI_RESOURCE_PRINCIPAL_ variables.",
    "oke_workload_identity": "It works only in a pod of an enhanced OKE cluster.",
}
