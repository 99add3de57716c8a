"""OpenLineage's own configuration, which may name our transport with its settings, and other transports."""

import contextlib
import os
from typing import Any, NamedTuple

from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import expanded, read_text
from dbt_oci_lineage.util.text import one_line

OpenLineageConfig = dict[str, Any]


class Transports(NamedTuple):
    own: tuple[OpenLineageConfig, ...] = ()
    others: OpenLineageConfig | None = None


def own_transports() -> tuple[OpenLineageConfig, ...]:
    # The client takes half a second to import, and dbt waits for this, so it is loaded only if we are named.
    return _configured().own if "dbt_oci_lineage" in configuration_text() else ()


def configuration_text() -> str:
    """Return all that the client might read."""
    texts = [f"{name}: {value}" for name, value in os.environ.items() if name.startswith("OPENLINEAGE__")]
    for name in filter(None, (os.getenv("OPENLINEAGE_CONFIG"), "openlineage.yml", "~/.openlineage/openlineage.yml")):
        with contextlib.suppress(UserError):  # the client also skips a file that it cannot find
            texts.append(read_text(expanded(name)))
    return "\n".join(texts)


def transports() -> Transports:
    import logging

    try:
        return _configured()
    except Exception as error:
        text = "The OpenLineage configuration is ignored: %s. Check openlineage.yml."
        logging.getLogger(__name__).warning(text, one_line(error))
        return Transports()


def _configured() -> Transports:
    from openlineage.client import OpenLineageClient
    from openlineage.client.transport.noop import NoopConfig, NoopTransport

    config = dict(OpenLineageClient(transport=NoopTransport(NoopConfig())).config.transport or {})
    own, others = _split(config) if config.get("type") else Transports()
    # The client puts OPENLINEAGE_URL among the named transports, unless the user's file has a list in their place.
    if others is None and os.getenv("OPENLINEAGE_URL") and isinstance(named := config.get("transports"), dict):
        others = named.get(OpenLineageClient.DEFAULT_URL_TRANSPORT_NAME)
    return Transports(own, others)


def _split(config: object) -> Transports:
    if not isinstance(config, dict):
        return Transports()
    if str(config.get("type")).startswith("dbt_oci_lineage."):
        return Transports(own=(config,))
    if config.get("type") != "composite":
        return Transports(others=config)
    children = config.get("transports") or []
    parts = list(map(_split, children.values() if isinstance(children, dict) else children))
    others = [part.others for part in parts if part.others]
    return Transports(tuple(c for part in parts for c in part.own), config | {"transports": others} if others else None)
