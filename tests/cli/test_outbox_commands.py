import contextlib
import json
import sqlite3

from support.catalog import Answer
from support.events import content


def test_under_the_sandbox_no_command_sees_or_drops_the_real_outbox(site):
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    site.call("publish", "-", stdin=json.dumps(content()).encode())
    assert site.call("outbox", "list", "--json", "--oci-sandbox").stdout.strip() == "[]"
    assert "Deleted 0 events" in site.call("outbox", "drop", "--all", "--oci-sandbox").stderr
    assert len(site.outbox()) == 1


def test_a_corrupt_stored_event_is_named_and_not_blamed_on_the_catalog(site):
    site.write({"events.json": json.dumps(content("orders"))})
    site.catalog.script = lambda *_: Answer.error(401, "NotAuthenticated")
    assert site.call("publish", "events.json").code == 3
    with contextlib.closing(sqlite3.connect(site.root / "state" / "outbox.sqlite")) as db, db:
        db.execute("update bodies set zlib_json = x'00'")
    flushed = site.call("outbox", "flush")
    assert flushed.code == 3
    assert "Rejected: orders. It was not sent, because its copy in the outbox is corrupt." in flushed.stderr
    assert "catalog" not in flushed.stderr
