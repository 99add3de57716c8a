"""Seeded histories of several machines, against a model of the catalog.

Each run is the real pipeline on a thread of its own. Only one moves at a time, and it stops before and after each call
to the bucket or the catalog, where it may be overtaken, killed or failed. Meanwhile others prune the log and forget a
project, and objects are corrupted or deleted. TEST_MODEL_STEPS=10000 runs longer.
"""

import contextlib
import json
import os
import random
import sqlite3
import threading
import time
import uuid
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

import pytest
from support.events import content

from dbt_oci_lineage.catalog.oci.replies import Reply, ReplyKind
from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_ID, DATA_ASSET_KEY
from dbt_oci_lineage.catalog.outbox import delivery, order
from dbt_oci_lineage.events.event import Dataset, Job, Run, RunEvent, parse_event
from dbt_oci_lineage.events.facts import JobFacts, JobType
from dbt_oci_lineage.publish.dispatcher import Dispatcher
from dbt_oci_lineage.publish.sinks.sink import RunInfo
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.state.choice import state_of
from dbt_oci_lineage.state.shared import log, objects, storage, store
from dbt_oci_lineage.state.shared.replay import SENDING_SECONDS
from dbt_oci_lineage.state.shared.storage import PAGE, Storage
from dbt_oci_lineage.state.shared.store import SharedStore
from dbt_oci_lineage.util import threads
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.errors import UserError

STEPS_IN_A_HISTORY = 250
HISTORIES = int(os.getenv("TEST_MODEL_STEPS", "2000")) // STEPS_IN_A_HISTORY
JOBS = "abc"
WINDOW = 12  # in place of 100, so that a write can be overtaken in a short history
SETTINGS = Settings(CATALOG_ID, DATA_ASSET_KEY, send="changes", shared_state=Path("model"), concurrency=1)


class Killed(BaseException):
    pass


@dataclass
class Machine:
    folder: Path
    skew: float
    is_container: bool

    def holds_unshared_work(self):
        if not (self.folder / "outbox.sqlite").exists():
            return False
        with contextlib.closing(sqlite3.connect(self.folder / "outbox.sqlite")) as db:
            left = "select 1 from events where state = 'waiting'" if self.is_container else "select 1 from events"
            return bool(db.execute(f"select 1 from ledger union {left}").fetchall())


class Process(threading.Thread):
    def __init__(self, world, machine, jobs, foreign, command=None):
        super().__init__(daemon=True)
        self.world, self.machine, self.foreign, self.command = world, machine, foreign, command
        self.versions = {job: world.project[job] for job in jobs}
        self.turn, self.fate, self.error, self.has_ended, self.sinks = threading.Semaphore(0), None, None, False, []

    def pause(self):
        """True if the call that it is in fails."""
        if self.fate != "kill":
            self.world.paused.release()
            self.turn.acquire()
        if self.fate == "kill":
            raise Killed
        return self.fate == "fault"

    def run(self):
        try:
            self.pause()
            if self.command:
                with contextlib.suppress(UserError):
                    self.command(SharedStore(SETTINGS))
            else:
                self.publish()
                self.world.owed.update(self.foreign)
        except Killed:
            for disk in [sink._local.delivery._outbox._disk for sink in self.sinks[1:]]:
                disk._db.close()
                disk.lease._lock.release()
        except BaseException as error:
            self.error = error
        finally:  # or an error in the test itself would hang it
            self.has_ended = True
            self.world.paused.release()

    def publish(self):
        settings = replace(SETTINGS, state_dir=self.machine.folder, send="all" if self.foreign else "changes")
        dispatcher, now = Dispatcher(state_of(settings)), datetime.fromtimestamp(time.time(), timezone.utc)
        dispatcher.privacy.speak_for("shop", "prod")
        self.sinks = dispatcher._sinks
        run = RunInfo(now, "run", "prod", None if self.foreign else "shop", nodes=[f"model.shop.{job}" for job in JOBS])
        events = [parse_event(content(name)) for name in self.foreign]
        events = events or [built(job, version, now) for job, version in self.versions.items()]
        dispatcher.begin_run(run)
        dispatcher.store_provisional([] if self.foreign else events)
        self.pause()
        dispatcher.send(events)
        dispatcher.end_run(run)
        dispatcher.close(threads.carry_on)


def built(job, version, at):
    facts = JobFacts(JobType.MODEL, "shop", "prod", f"model.shop.{job}")
    table = Dataset("db", job, {"version": {"number": version}})
    return RunEvent(
        event_type=EventType.COMPLETE,
        event_time=at,
        run=Run(str(uuid.uuid4())),
        job=Job("dbt", job),
        outputs=(table,),
        facts=facts,
    )


class World(Storage):
    """The bucket, the catalog, the clock and the project."""

    def __init__(self, seed, folder):
        self.random, self.folder, self.now = random.Random(seed), folder, 1_700_000_000.0
        self.project, self.catalog, self.tokens, self.objects = dict.fromkeys(JOBS, 0), {}, set(), {}
        self.owed, self.imports = set(), 0  # other producers' jobs, which must arrive
        self.machines, self.running, self.paused = [], [], threading.Semaphore(0)
        for _ in range(2):
            self.new_machine(is_container=False)

    def time(self):
        process = threading.current_thread()
        return self.now + (process.machine.skew if isinstance(process, Process) else 0)

    @contextlib.contextmanager
    def call(self):
        """It may fail before it takes effect, or after."""
        if threading.current_thread().pause():
            raise UserError("It is down.")
        yield
        if threading.current_thread().pause():
            raise UserError("The answer was lost.")

    def create(self, name, content):
        with self.call():
            assert self.objects.setdefault(name, content) is content
        # A write that may have been overtaken counts only once its writer has checked.
        if self.highest() + 1 - WINDOW < objects.ObjectName.parse(name).number:
            self.owed.update(foreign_jobs_in(name, content))

    def claim(self, name):
        with self.call():
            is_new = name not in self.objects
            self.objects[name] = b""
        return is_new

    def delete(self, name):
        with self.call():
            self.objects.pop(name, None)

    def highest(self):
        return max(map(objects.number_of, self.objects), default=0)

    def lose(self, name):
        self.owed -= set(foreign_jobs_in(name, self.objects[name])) - self.catalog.keys()
        if self.random.random() < 0.5:
            self.objects[name] = self.objects[name][:-9]
        elif objects.number_of(name) < self.highest() and self.numbers().count(objects.number_of(name)) == 1:
            del self.objects[name]  # any other deletion leaves no trace

    def numbers(self):
        return [name.number for name in map(objects.ObjectName.parse, self.objects) if name]

    def read(self, name):
        if threading.current_thread().fate == "fault":
            raise UserError("It is down.")
        return self.objects.get(name)

    def list(self, start=""):
        with self.call():
            return sorted(name for name in self.objects if name >= start)[:PAGE]

    def clock_offset(self):
        return self.now - self.time()

    def send(self, payload):
        try:
            with self.call():
                if payload.body not in self.tokens:
                    self.tokens.add(payload.body)
                    self.imports += 1
                    outputs = json.loads(payload.body).get("outputs")
                    self.catalog[payload.job.name] = outputs and outputs[0]["facets"]["version"]["number"]
        except UserError as error:
            return Reply(ReplyKind.WRONG_SETUP, str(error))
        return Reply(ReplyKind.ACCEPTED)

    def new_machine(self, *, is_container=True):
        skew = self.random.choice([0, 0, 120, -120, 7200, -7200])
        self.machines.append(Machine(self.folder / uuid.uuid4().hex, skew, is_container))
        return self.machines[-1]

    def start(self, machine, jobs=JOBS, foreign=(), command=None):
        self.running.append(process := Process(self, machine, jobs, foreign, command))
        process.start()
        self.paused.acquire()
        return process

    def move(self, process, fate=None):
        self.now += 1
        process.fate = fate
        process.turn.release()
        self.paused.acquire()
        if process.error:
            raise process.error
        if process.has_ended:
            self.running.remove(process)
            # A container that sends while the bucket is down, and then vanishes, is beyond what can be known.
            machine = process.machine
            if machine.is_container and not machine.holds_unshared_work():
                self.machines.remove(machine)
            machine.is_container = False

    def clean_run(self, machine, jobs=JOBS, foreign=()):
        process = self.start(machine, jobs, foreign)
        while not process.has_ended:
            self.move(process)

    def step(self):
        chance, choose = self.random.random(), self.random.choice
        if chance < 0.1:
            self.project = {job: self.random.randrange(2) for job in JOBS}
        elif not self.running and chance < 0.2 and self.objects:
            self.lose(choose([name for name in sorted(self.objects) if objects.ObjectName.parse(name)][:6]))
        elif chance < 0.12 and len(self.running) < 3:
            before = datetime.fromtimestamp(self.now - choose([0, 20, 2000]), timezone.utc)
            command = choose([lambda shared: shared.prune(before), lambda shared: shared.forget("shop")])
            self.start(self.new_machine(), command=command)
        elif self.running and chance < 0.13:  # so that a write in flight lands late
            for _ in range(WINDOW // 2):
                self.clean_run(self.new_machine(), jobs="", foreign=[f"filler {self.now}"])
        elif not self.running and chance < 0.4:
            self.now += 2 * SENDING_SECONDS
        elif not self.running or (chance < 0.2 and len(self.running) < 3):
            machine = choose([None, choose([each for each in self.machines if not each.is_container])])
            foreign = [f"spark {self.now} {len(self.running)}"] if self.random.random() < 0.15 else []
            self.start(machine or self.new_machine(), self.random.sample(JOBS, choose([1, 3])), foreign)
        else:
            self.move(choose(self.running), self.random.choices([None, "fault", "kill"], [94, 4, 2])[0])


def foreign_jobs_in(name, stored):
    record = objects.decode(objects.ObjectName.parse(name), stored)
    events = [*getattr(record, "stored", ()), *getattr(record, "events", ())]
    return [each.row.job_name for each in events if each.row.job_name not in JOBS]


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_after_a_last_clean_run_the_catalog_equals_the_project_and_no_event_is_lost(seed, tmp_path, monkeypatch):
    world = World(seed, tmp_path)
    monkeypatch.setattr(time, "time", world.time)
    for module in (log, store):
        monkeypatch.setattr(module, "WINDOW", WINDOW)
    monkeypatch.setattr(storage, "Folder", lambda _: world)
    monkeypatch.setattr(delivery, "_connect", lambda *_: world)
    monkeypatch.setattr(delivery, "_POLL_SECONDS", 0)
    monkeypatch.setattr(order, "RECHECK_SECONDS", 0.002)
    for module in (threads, delivery):
        monkeypatch.setattr(module, "start_thread", lambda _: False)
    for step in range(1, STEPS_IN_A_HISTORY + 1):
        world.step()
        if step % 50:
            continue
        while world.running:
            world.move(world.random.choice(world.running), world.random.choices([None, "fault", "kill"], [90, 4, 6])[0])
        for machine in [each for each in world.machines if each.holds_unshared_work()]:
            world.clean_run(machine, jobs="")  # it hands over what it sent or kept while the bucket was down
        # The hardest project for a ledger that is wrong is the one that the catalog does not hold.
        world.project = {job: 1 - world.catalog.get(job, 0) for job in JOBS}
        world.clean_run(world.new_machine())
        assert {job: world.catalog.get(job) for job in JOBS} == world.project
        assert world.owed - world.catalog.keys() == set()

    world.now += 2 * SENDING_SECONDS
    world.clean_run(world.new_machine())
    imports = world.imports
    world.clean_run(world.new_machine())
    assert world.imports == imports
