"""Each way to sign in, against loopback mocks. The sandbox accepts a call only if its signature verifies."""

import base64
import json
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest
from cryptography.hazmat.primitives import serialization
from oci.auth.signers import InstancePrincipalsSecurityTokenSigner
from support.events import payload
from support.servers import certificate, serving
from support.site import key

from dbt_oci_lineage.catalog.oci import policy
from dbt_oci_lineage.catalog.oci.connection import Client
from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.replies import ReplyKind
from dbt_oci_lineage.catalog.oci.sandbox import IDENTITY
from dbt_oci_lineage.util.errors import UserError


def jwt(seconds=3600, subject="me"):
    claims = {"exp": int(time.time()) + seconds, "iat": int(time.time()), "sub": subject, "res_tenant": "t"}
    parts = (json.dumps({"alg": "RS256"}), json.dumps(claims), "signature")
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


def client(site, **changes):
    return Client(Destination.of(site.settings(**changes)))


def assert_accepted(reply):
    assert reply.verdict is ReplyKind.ACCEPTED, reply.reason


@pytest.fixture
def set_env(monkeypatch):
    return lambda **values: [monkeypatch.setenv(name, str(value)) for name, value in values.items()]


def trust_session_key(site, public_key):
    """As the token service would: the token stands for the key that was sent to it."""
    token = jwt()
    site.catalog.trusted = {f"ST${token}": serialization.load_der_public_key(base64.b64decode(public_key))}
    return token


@pytest.mark.parametrize("call", ["socket().connect(('127.0.0.2', 9))", "getaddrinfo('127.0.0.2', 9)"])
def test_tests_reach_only_their_own_address_even_in_a_subprocess(call):
    code = f"import socket; socket.{call}"
    with pytest.raises(RuntimeError, match="tried to reach"):
        exec(code)
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert child.returncode == 1
    assert "tried to reach" in child.stderr


def test_an_api_key_from_a_file_that_windows_saved(site):
    site.config_file.write_text(site.config_file.read_text().replace("DEFAULT", "WORK"), "utf-16", newline="\r\n")
    assert_accepted(client(site, auth_profile="WORK").send(payload()))


def test_an_unknown_key_is_refused(site):
    site.catalog.trusted.clear()
    assert client(site).send(payload()).status == 401


def test_an_api_key_with_a_pass_phrase_from_variables_alone(site, set_env):
    site.config_file.unlink()
    locked = serialization.BestAvailableEncryption(b"open sesame")
    pem = key().private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked).decode()
    set_env(OCI_CLI_KEY_CONTENT=pem.replace("\n", "\\n"), **{f"OCI_CLI_{k.upper()}": v for k, v in IDENTITY.items()})
    with pytest.raises(UserError, match="needs its pass phrase"):
        client(site)
    set_env(OCI_CLI_PASSPHRASE="open sesame")
    assert_accepted(client(site).send(payload()))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda site: site.key_file.write_text("rubbish"), "key.pem is not a private key"),
        (lambda site: site.key_file.unlink(), "key.pem cannot be read"),
        (lambda site: site.config_file.unlink(), "Run `oci setup config`"),
        (lambda site: site.config_file.write_text("pass_phrase=hidden"), "is not an OCI config file"),
        (lambda site: site.config_file.write_text("[DEFAULT]\ntenancy=t"), "has no user"),
    ],
)
def test_bad_credentials_are_named(site, spoil, said):
    spoil(site)
    with pytest.raises(UserError, match=said):
        client(site)


def test_a_session_token_is_read_again_when_it_is_renewed(site):
    token_file = site.root / "token"
    site.config_file.write_text(f"[DEFAULT]\nkey_file={site.key_file}\nsecurity_token_file={token_file}\n")

    def renew(token):
        token_file.write_text(f"{token}\n")
        site.catalog.trusted = {f"ST${token}": key().public_key()}

    renew(jwt())
    signed_in = client(site)
    assert_accepted(signed_in.send(payload("first")))
    renew(jwt(seconds=-1))
    assert "oci session authenticate" in signed_in.send(payload()).reason
    renew(jwt(subject="renewed"))
    assert_accepted(signed_in.send(payload("second")))


def test_a_resource_principal(site, set_env):
    values = {"VERSION": "2.2", "RPST": (token := jwt()), "PRIVATE_PEM": site.key_file, "REGION": "us-ashburn-1"}
    set_env(**{f"OCI_RESOURCE_PRINCIPAL_{name}": value for name, value in values.items()})
    site.catalog.trusted = {f"ST${token}": key().public_key()}
    assert_accepted(client(site, auth_type="resource_principal").send(payload()))


@pytest.fixture
def instance(site, set_env, monkeypatch):
    """The metadata and federation services. Gives the paths that were asked for."""
    pem = certificate("opc-tenant:ocid1.tenancy.oc1..sandbox")
    files = {"cert.pem": pem, "intermediate.pem": pem, "key.pem": site.catalog.pem.encode(), "region": b"iad"}
    asked = []

    def respond(request):
        asked.append(request.path)
        if request.method == "GET":
            return files[request.path.rpartition("/")[2]]
        assert "fed-x509" in request.headers["authorization"]
        return {"token": trust_session_key(site, json.loads(request.body)["publicKey"])}

    with serving(respond) as url:
        set_env(OCI_METADATA_BASE_URL=f"{url}/opc/v2", OCI_CLI_FEDERATION_ENDPOINT=f"{url}/v1/x509")
        # Older SDKs read that variable only as they are imported, into these.
        signer = InstancePrincipalsSecurityTokenSigner
        for name in ("GET_REGION", "LEAF_CERTIFICATE", "LEAF_CERTIFICATE_PRIVATE_KEY", "INTERMEDIATE_CERTIFICATE"):
            monkeypatch.setattr(signer, f"{name}_URL", url + urlsplit(getattr(signer, f"{name}_URL")).path)
        yield asked


def test_an_instance_principal_only_when_it_is_chosen(site, instance):
    site.config_file.unlink()
    with pytest.raises(UserError):
        client(site)
    assert instance == []
    assert_accepted(client(site, auth_type="instance_principal").send(payload()))


def test_an_unknown_way_to_sign_in_is_blamed_on_the_place_that_names_it(site, set_env):
    site.config_file.write_text("[DEFAULT]\nauthentication_type=magic\n")
    with pytest.raises(UserError, match=r"authentication_type in .*config must be one of"):
        client(site)
    set_env(OCI_CLI_AUTH="magic")
    with pytest.raises(UserError, match="OCI_CLI_AUTH must be one of"):
        client(site)


def test_cloud_shell(site, instance, set_env):
    (site.root / "delegation").write_text("on-behalf\n")
    site.config_file.write_text(f"[us-ashburn-1]\ndelegation_token_file={site.root / 'delegation'}\n")
    set_env(OCI_CLI_AUTH="instance_obo_user", OCI_CLI_PROFILE="us-ashburn-1")
    seen, answer = [], site.catalog.answer
    site.catalog.answer = lambda *request: seen.append(request[2]) or answer(*request)
    assert_accepted(client(site).send(payload()))
    assert seen[0]["opc-obo-token"] == "on-behalf"


@pytest.fixture
def tls(site):
    certificate_file, key_file = site.root / "ca.pem", site.root / "tls.pem"
    certificate_file.write_bytes(certificate(bits=2048))  # TLS takes no shorter key
    plain = serialization.NoEncryption()
    key_file.write_bytes(key(2048).private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain))
    return certificate_file, key_file


def test_oke_workload_identity(site, set_env, tls, monkeypatch):
    def respond(request):
        assert request.headers["authorization"] == f"Bearer {account_token}"
        token = trust_session_key(site, json.loads(request.body)["podKey"])
        return base64.b64encode(json.dumps({"token": f"ST${token}"}).encode())

    account_token = jwt(subject="pod")
    with serving(respond, tls=tls) as url:
        port = "oci.auth.signers.resource_principals_signer.OCI_KUBERNETES_PROXYMUX_SERVICE_PORT"
        monkeypatch.setattr(port, url.rpartition(":")[2])
        set_env(KUBERNETES_SERVICE_HOST="127.0.0.1", OCI_KUBERNETES_SERVICE_ACCOUNT_CERT_PATH=tls[0])
        set_env(OCI_KUBERNETES_SERVICE_ACCOUNT_TOKEN_STRING=account_token)
        assert_accepted(client(site, auth_type="oke_workload_identity").send(payload()))


def relay(site):
    def respond(request):
        path = request.path.removeprefix(site.catalog.url)
        answer = site.catalog.answer(request.method, path, request.headers, request.body)
        return answer.status, answer.body, {}

    return respond


def test_a_custom_ca(site, set_env, tls):
    with serving(relay(site), tls=tls) as url:
        refused = client(site, endpoint=url).send(payload())
        assert refused.verdict == ReplyKind.WRONG_SETUP
        assert "OCI_CLI_CERT_BUNDLE" in refused.reason
        set_env(OCI_CLI_CERT_BUNDLE=tls[0])
        assert_accepted(client(site, endpoint=url).send(payload()))


def test_a_proxy(site, set_env):
    paths = []
    with serving(lambda request: paths.append(request.path) or relay(site)(request)) as url:
        set_env(HTTP_PROXY=url)
        assert_accepted(client(site).send(payload("through")))
        set_env(NO_PROXY="127.0.0.1")
        assert_accepted(client(site).send(payload("direct")))
    assert len(paths) == 1


@pytest.mark.parametrize(
    ("in_ocid", "setting", "host"),
    [
        ("iad", None, "us-ashburn-1.oci.oraclecloud.com"),
        ("eu-frankfurt-2", None, "eu-frankfurt-2.oci.oraclecloud.eu"),
        ("iad", "phx", "us-phoenix-1.oci.oraclecloud.com"),
        ("", None, "uk-london-1.oci.oraclecloud.com"),
    ],
)
def test_the_region_is_the_catalogs_before_the_profiles(in_ocid, setting, host):
    destination = Destination(f"ocid1.datacatalog.oc1.{in_ocid}.a", "key", region=setting)
    assert Client.regional_endpoint(destination, "uk-london-1") == f"https://datacatalog.{host}"


@pytest.mark.parametrize(("realm", "domain"), [("oc1", "oraclecloud.com"), ("oc19", "oraclecloud.eu")])
def test_a_region_that_the_sdk_does_not_know_is_in_the_ocids_realm(realm, domain):
    destination = Destination(f"ocid1.datacatalog.{realm}.xx-newtown-1.a", "key")
    assert Client.regional_endpoint(destination, None) == f"https://datacatalog.xx-newtown-1.oci.{domain}"
    before_setup = Client.regional_endpoint(Destination("", ""), "xx-newtown-1", f"ocid1.tenancy.{realm}..a")
    assert before_setup == Client.regional_endpoint(destination, None)


def test_an_unknown_realm_is_not_taken_for_the_commercial_one():
    with pytest.raises(UserError, match="Set `endpoint`"):
        Client.regional_endpoint(Destination("ocid1.datacatalog.oc999.xx-newtown-1.a", "key"), None)


def test_a_profile_is_judged_by_its_own_keys(site):
    (site.root / "token").write_text(token := jwt())
    api_key = site.config_file.read_text() + "pass_phrase=unused\n"
    session = f"[S]\nkey_file={site.key_file}\nsecurity_token_file={site.root / 'token'}\n"
    site.config_file.write_text(api_key + session + "[INHERITS]\nregion=iad\n")
    assert client(site, auth_profile="INHERITS").credentials.kind == "api_key"
    site.catalog.trusted = {f"ST${token}": key().public_key()}
    assert_accepted(client(site, auth_profile="S").send(payload()))


def test_an_instance_principal_with_a_delegation_token_is_delegation(site, instance):
    (site.root / "delegation").write_text("on-behalf")
    keys = f"authentication_type=instance_principal\ndelegation_token_file={site.root / 'delegation'}"
    site.config_file.write_text(f"[DEFAULT]\n{keys}\n")
    credentials = client(site).credentials
    assert credentials.kind == "instance_obo_user"
    assert credentials.tenancy == "ocid1.tenancy.oc1..sandbox"


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("security_token", "allow group <your group> to {CATALOG_LINEAGE_IMPORT} in tenancy where all {target."),
        ("resource_principal", "allow dynamic-group <your dynamic group> to"),
        ("oke_workload_identity", "allow any-user to {CATALOG_LINEAGE_IMPORT} in tenancy where all {request.principal"),
    ],
)
def test_the_policy_fits_the_auth_type(kind, start):
    statement = policy.to_import(kind, Destination("c", "k"))
    assert statement.startswith(start)
    assert statement.endswith("target.catalog.id = 'c', target.data-asset.key = 'k'}")
