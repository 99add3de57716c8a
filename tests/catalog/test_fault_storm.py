"""Four processes share an outbox while the catalog fails at random and they are killed at random."""

import json
import os
import random
import threading
import time
from collections import defaultdict

import pytest
from support.catalog import Answer
from support.events import content
from support.site import wait_until

from dbt_oci_lineage.catalog.outbox.storage import opened

EVENTS = int(os.getenv("TEST_STORM_EVENTS", "2000"))
PROCESSES, JOBS, KILLS = 4, EVENTS // 10, 8
SECONDS = 90 + EVENTS / 50
FAULTS = [Answer.error(429, "TooManyRequests"), Answer.error(503, "Down"), Answer(None), Answer(None, keeps_event=True)]


@pytest.mark.slow
def test_every_event_is_accepted_in_order_and_under_one_token(site):
    def script(event, attempt):
        dice = random.Random(f"{event['run']['runId']} {attempt}")
        return dice.choice(FAULTS) if dice.random() < 0.2 else None

    def stored_events():
        with opened(site.root / "state") as outbox:
            return outbox.counts().total()

    site.env["DBT_OCI_TIMEOUT"] = "300"
    events = [content(f"job{number % JOBS}", number) for number in range(EVENTS)]
    for share in range(PROCESSES):
        site.write({f"{share}.json": json.dumps(events[share::PROCESSES])})
    # Each share is stored before anything is sent, so whatever is lost later is the outbox's fault.
    stored = threading.Event()
    site.catalog.script = lambda *call: script(*call) if stored.wait() else None
    processes = [site.start("publish", f"{share}.json") for share in range(PROCESSES)]
    wait_until(lambda: stored_events() == EVENTS, SECONDS)
    stored.set()

    dice = random.Random(7)
    for kill in range(KILLS):
        wait_until(lambda kill=kill: len(site.catalog.imported) > (kill + 1) * EVENTS // (KILLS + 4), SECONDS)
        time.sleep(dice.random() / 20)
        site.kill(processes.pop(dice.randrange(PROCESSES)))
        processes.append(site.start("outbox", "flush"))
    wait_until(lambda: all(process.poll() is not None for process in processes), SECONDS)
    assert [site.finish(process).code for process in processes] == [0] * PROCESSES

    assert site.outbox() == []
    assert len(site.catalog.attempts) == EVENTS
    assert site.catalog.attempts.total() > EVENTS * 1.2
    assert sorted(site.received, key=lambda event: event["eventTime"]) == events
    times = defaultdict(list)
    for event in site.received:
        times[event["job"]["name"]].append(event["eventTime"])
    assert all(each == sorted(each) for each in times.values())
