import json

from support.catalog import Answer
from support.events import content


def test_under_the_sandbox_no_command_sees_or_drops_the_real_outbox(site):
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    site.run("publish", "-", stdin=json.dumps(content()).encode())
    assert site.run("outbox", "list", "--json", "--oci-sandbox").stdout.strip() == "[]"
    assert "Deleted 0 events" in site.run("outbox", "drop", "--all", "--oci-sandbox").stderr
    assert len(site.outbox()) == 1
