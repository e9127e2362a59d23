"""Sends mixed calls from 64 HTTP clients, and fails unless what the host holds stays flat.

Usage: soak.py [CALLS]

It needs the same environment as the scenarios. The calls go in ten rounds. After each, the clients
disconnect, the host comes to rest, and it is measured.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from scratch import ENGINES, SERVERS, HttpServer, database, digits, rows
from support import eventually

CLIENTS, ROUNDS, POOL_MAX = 64, 10, 8
SETTINGS = {
    "DB_ACCESS": "read_write",
    "DB_STATEMENT_TIMEOUT_MS": "2000",
    "DB_POOL_MAX": str(POOL_MAX),
    "DB_AUDIT_FILE": "audit.log",
}
# How often each kind of call is made, in a thousand.
MIX = {
    "lookup": 560,
    "flood": 40,
    "describe": 60,
    "write": 100,
    "error": 100,
    "refusal": 100,
    "cancel": 29,
    "cancelled_write": 10,
    "timeout": 1,
}


class Usage(NamedTuple):
    memory_mib: int
    threads: int
    descriptors: int
    connections: int


class Client:
    """One caller. Each write adds a number of its own, so the tables show what became of it."""

    def __init__(self, index, server, databases):
        self.http, self.databases = server.client(), databases
        self.random, self.serial = random.Random(index), index
        self.seen, self.faults = Counter(), []
        self.acknowledged = {db.engine: set() for db in databases}
        self.in_doubt = {db.engine: set() for db in databases}

    def run(self, calls):
        with self.http:
            for kind in self.random.choices(list(MIX), list(MIX.values()), k=calls):
                self.seen[kind] += 1
                self.serial += CLIENTS
                getattr(self, kind)(self.random.choice(self.databases))

    def expect(self, db, is_right, tool="sql_query", **arguments):
        failed, text = self.http.call(tool, connection=db.engine, **arguments)
        if not is_right(text):
            # On a busy machine, any call may wait too long for its turn.
            if text.startswith("Timed out") or "stopped answering" in text:
                self.seen["late"] += 1
            else:
                self.faults.append(f"{db.engine}: {tool} {arguments}: {text[:300]}")
        return failed, text

    def lookup(self, db):
        sql = f"SELECT d + {self.serial} FROM digits WHERE d = 0"
        self.expect(db, lambda text: rows(text) == [str(self.serial)], sql=sql)

    def flood(self, db):
        self.expect(db, lambda text: "(200 rows" in text, sql=f"SELECT d0.d FROM {digits(6)}")

    def describe(self, db):
        self.expect(db, lambda text: "counter" in text, "table_describe", table="counter")

    def write(self, db):
        sql = f"INSERT INTO entries VALUES ({self.serial})"
        failed, text = self.expect(db, lambda text: "affected_rows" in text, "sql_execute", sql=sql)
        if not failed:
            self.acknowledged[db.engine].add(self.serial)
        elif text.startswith("Outcome unknown"):
            self.in_doubt[db.engine].add(self.serial)

    def error(self, db):
        sql = f"SELECT missing_{self.serial} FROM digits"
        self.expect(db, lambda text: text.startswith("Database error"), sql=sql)

    def refusal(self, db):
        self.expect(db, lambda text: text.startswith("Refused by"), sql="DROP TABLE digits")

    def timeout(self, db):
        self.expect(db, lambda text: text.startswith("Timed out"), sql=f"SELECT {db.endless}")

    def cancel(self, db):
        self.abandon(db, "sql_query", f"SELECT {db.endless}")

    def cancelled_write(self, db):
        self.in_doubt[db.engine].add(self.serial)
        self.abandon(db, "sql_execute", f"INSERT INTO entries VALUES ({self.serial})")

    def abandon(self, db, tool, sql):
        self.http.start(tool, connection=db.engine, sql=sql)
        time.sleep(self.random.uniform(0, 0.05))
        self.http.close()


def measure(server, databases):
    """The least of a few samples, since connections that were just closed take a moment to go."""
    eventually(lambda: not any(db.running() for db in databases))
    process, samples = Path(f"/proc/{server.process.pid}"), []
    for _ in range(3):
        time.sleep(0.2)
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        usage = Usage(
            memory_mib=int(status["VmRSS"].split()[0]) >> 10,
            threads=int(status["Threads"]),
            descriptors=len(list((process / "fd").iterdir())),
            connections=sum(len(db.sessions()) for db in databases if db.engine in SERVERS),
        )
        samples.append(usage)
    return Usage(*map(min, zip(*samples, strict=True)))


def growth(history, calls):
    """What ended higher than the warm-up and the pools' own swing explain."""
    # The allocator's arenas take some thousands of calls to fill.
    warm_up = 3 if calls >= 50_000 else 7
    warm = Usage(*map(max, zip(*history[:warm_up], strict=True)))
    last = Usage(*map(min, zip(*history[-2:], strict=True)))
    allowed = Usage(
        memory_mib=warm.memory_mib + max(8, warm.memory_mib // 5),
        # There is one for each call under way, and an idle one stays for a minute.
        threads=max(warm.threads, CLIENTS) + CLIENTS // 4,
        # A session has up to four, and a cancel leaves the pools short of a few sessions.
        descriptors=warm.descriptors + 4 * POOL_MAX,
        connections=len(SERVERS) * POOL_MAX,
    )
    for name, value, most in zip(Usage._fields, last, allowed, strict=True):
        if value > most:
            yield f"{name} grew to {value}, and {most} is the most that counts as flat"


def wrong_writes(db, clients):
    found = Counter(db.entries())
    acknowledged = set().union(*(client.acknowledged[db.engine] for client in clients))
    in_doubt = set().union(*(client.in_doubt[db.engine] for client in clients))
    for fate, numbers in {
        "were acknowledged and lost": acknowledged - found.keys(),
        "ran twice": {number for number, times in found.items() if times > 1},
        "were said to have failed, and stand": found.keys() - acknowledged - in_doubt,
    }.items():
        if numbers:
            yield f"{db.engine}: {len(numbers)} writes {fate}"


def soak(calls):
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        databases = [stack.enter_context(database(engine, home)) for engine in ENGINES]
        # Otherwise a slow read shuts out every writer.
        databases[0].run("PRAGMA journal_mode = WAL")
        urls = [f"{db.engine}={db.url()}" for db in databases]
        server = stack.enter_context(HttpServer(home, *urls, env=SETTINGS))
        threads = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        clients = [Client(index, server, databases) for index in range(CLIENTS)]
        history, sent, started = [], 0, time.monotonic()
        print(*(f"{name:>12}" for name in ("calls", "seconds", *Usage._fields)))
        for finished in range(1, ROUNDS + 1):
            due = calls * finished // ROUNDS - sent
            shares = [len(range(index, due, CLIENTS)) for index in range(CLIENTS)]
            list(threads.map(Client.run, clients, shares))
            sent += due
            history.append(measure(server, databases))
            line = (sent, round(time.monotonic() - started), *history[-1])
            print(*(f"{value:>12}" for value in line), flush=True)

        seen = sum((client.seen for client in clients), Counter())
        print(", ".join(f"{count} {kind}" for kind, count in seen.most_common()))
        faults = [
            *growth(history, calls),
            *(fault for client in clients for fault in client.faults),
        ]
        faults += (fault for db in databases for fault in wrong_writes(db, clients))
        if seen["late"] > calls // 20:
            faults.append(f"{seen['late']} quick calls timed out")
        return faults


if __name__ == "__main__":
    faults = soak(int(sys.argv[1]) if len(sys.argv) > 1 else 200_000)
    print("\n".join(faults[:30]) or "Flat, and every write is accounted for.")
    sys.exit(bool(faults))
