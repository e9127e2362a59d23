"""Time sqldock's features at a usual size and at ten times that, and print JSON lines.

Each size has a process of its own. `first_ms` is its first call, which also connects, and `p50_ms`
the median of the later ones. On the command line every call is a process.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import files
import hosted
import links
import procstats
import seed
import workloads
from client import Client, Failure, Reply
from contenders import Contender

Result = dict[str, Any]

TIME_CAP_S = 60
# A measurement ends at the most calls or, once it has the fewest, when its time is up.
FEWEST_CALLS, MOST_CALLS, SECONDS = (5, 5, 0.0) if seed.SMOKE else (3, 200, 0.3)
ROOMY = {"DB_MAX_ROWS": "10000", "DB_MAX_RESULT_BYTES": "50000000"}
HIDDEN = {"DB_HIDDEN_COLUMNS": "note"}
QUESTION = "Which supplier sent the shipments with the highest total penguin weight last year?"


@dataclass(frozen=True)
class Ask:
    """A call. Its reply must match `pattern`, and hold just the events in `events`, if given."""

    tool: str
    arguments: dict[str, Any]
    pattern: str = ""
    events: set[str] | None = None
    fails: bool = False

    def check(self, failed: bool, text: str) -> None:
        has_events = self.events is None or set(re.findall(workloads.EVENT, text)) == self.events
        if failed != self.fails or not has_events or not re.search(self.pattern, text):
            raise Failure(f"{self.tool} answered {text[:200]!r} … {text[-120:]!r}")


@dataclass(frozen=True)
class Case:
    name: str
    size: int
    unit: str
    # Makes a call of a size, given the reply to `prepare`.
    ask: Callable[[int, str], Ask]
    env: dict[str, str] = field(default_factory=dict)
    url: Callable[[int], str] | None = None
    prepare: Callable[[int], Ask] | None = None
    ways: tuple[str, ...] = ("stdio",)
    grows: bool = True
    pause_s: float = 0


@dataclass(frozen=True)
class Session:
    # Gives whether the call failed, its text and its milliseconds.
    call: Callable[[Ask], tuple[bool, str, float]]
    peak_mib: Callable[[], float]


@contextmanager
def over_stdio(server: Contender) -> Iterator[Session]:
    def call(ask: Ask) -> tuple[bool, str, float]:
        reply, ms = client.request("tools/call", {"name": ask.tool, "arguments": ask.arguments})
        return reply.is_error, reply.text, ms

    with Client(server) as client:
        yield Session(call, client.initialize().update_peak)


@contextmanager
def over_http(server: Contender) -> Iterator[Session]:
    """Every call has its bearer token checked."""

    def call(ask: Ask) -> tuple[bool, str, float]:
        params = {"name": ask.tool, "arguments": ask.arguments}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        started = time.perf_counter()
        link.request("POST", "/mcp", body.encode(), hosted.HEADERS)
        response = link.getresponse()
        raw, ended = response.read(), time.perf_counter()
        if response.status != 200:
            raise Failure(f"status {response.status}: {raw[:200]!r}")
        reply = Reply(raw.rpartition(b"\ndata:")[2].removeprefix(b"data:"), ended)
        return reply.is_error, reply.text, (ended - started) * 1e3

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [*server.command, "--http", f"127.0.0.1:{port}"]
    with (
        Client(replace(server, command=command, env=server.env | hosted.SETTINGS)) as client,
        closing(HTTPConnection("127.0.0.1", port, timeout=TIME_CAP_S)) as link,
    ):
        hosted.connect(port).close()
        yield Session(call, client.update_peak)


@contextmanager
def on_command_line(server: Contender) -> Iterator[Session]:
    program, *databases = server.command
    command: list[str] = []

    def call(ask: Ask) -> tuple[bool, str, float]:
        command[:] = [program, "call", ask.tool, json.dumps(ask.arguments), *databases]
        started = time.perf_counter()
        done = subprocess.run(
            command, env=server.env, capture_output=True, timeout=TIME_CAP_S, check=False
        )
        ms, failed = (time.perf_counter() - started) * 1e3, done.returncode != 0
        return failed, (done.stderr if failed else done.stdout).decode(), ms

    def peak_mib() -> float:
        """Watches the last call again, since a child's rusage would count this process's memory."""
        kib, quiet, deadline = 0, subprocess.DEVNULL, time.monotonic() + TIME_CAP_S
        with subprocess.Popen(command, env=server.env, stdout=quiet, stderr=quiet) as process:
            status = procstats.PROC / str(process.pid) / "status"
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError):
                    if found := re.search(r"VmHWM:\s*(\d+)", status.read_text()):
                        kib = int(found[1])
                time.sleep(0.0002)
            process.kill()
        return kib / 1024

    yield Session(call, peak_mib)


WAYS: dict[str, Callable[[Contender], AbstractContextManager[Session]]] = {
    "stdio": over_stdio,
    "http": over_http,
    "command line": on_command_line,
}
EVERY_WAY = tuple(WAYS)


def url_of(engine: str, database: str = "bench", port: int = 0, tls: str = "disable") -> str:
    env = os.environ
    if engine == "sqlite":
        return f"sqlite://{env['SQLITE_DIR']}/{database}.db"
    place = f"{env['DB_USER']}:{env['DB_PASSWORD']}@127.0.0.1:{port or port_of(engine)}"
    return f"{engine}://{place}/{database}?sslmode={tls}"


def port_of(engine: str) -> int:
    return int(os.environ["PG_PORT" if engine == "postgres" else "MYSQL_PORT"])


def placeholders(engine: str, count: int) -> str:
    return ", ".join(f"${n + 1}" if engine == "postgres" else "?" for n in range(count))


def rows(count: int, _: str = "", columns: str = "*", pattern: str = "") -> Ask:
    first = Random().randint(1, seed.EVENTS - count)
    sql = f"SELECT {columns} FROM events WHERE id BETWEEN {first} AND {first + count - 1}"
    return Ask("sql_query", {"sql": sql}, pattern, workloads.event_markers(first, count))


def without_notes(count: int, _: str) -> Ask:
    return rows(count, pattern=r"\A(?![\s\S]*parcel)")


def parameters(engine: str, count: int, _: str) -> Ask:
    first = Random().randint(1, seed.EVENTS - count)
    sql = f"SELECT * FROM events WHERE id IN ({placeholders(engine, count)})"
    arguments = {"sql": sql, "params": list(range(first, first + count))}
    return Ask("sql_query", arguments, events=workloads.event_markers(first, count))


def wide_rows(count: int, _: str) -> Ask:
    sources = ("ref", "amount", "status", "score", "created_at")
    columns = ", ".join(f"{sources[n % len(sources)]} AS c{n}" for n in range(count))
    return rows(20, columns=columns, pattern=rf"\tc{count - 1}\n")


def huge_cell(engine: str, shown: int, chars: int, _: str) -> Ask:
    cell = f"hex(zeroblob({chars // 2}))" if engine == "sqlite" else f"repeat('0', {chars})"
    pattern = rf"\n0{{{shown}}}\\…\+{chars - shown} chars" if shown else rf"\n0{{{chars}}}\n"
    return Ask("sql_query", {"sql": f"SELECT {cell} AS cell"}, pattern)


def keep(count: int, _: str = "") -> Ask:
    sql = f"SELECT * FROM events WHERE id <= {count} ORDER BY id"
    events = workloads.event_markers(1, 200)
    return Ask("sql_query", {"sql": sql, "keep": True}, rf"\b{count} rows kept as", events)


def last_page(count: int, kept: str) -> Ask:
    arguments = {"id": re.findall(r"kept as (\S+)", kept)[0], "offset": count - 200}
    return Ask("result_page", arguments, events=workloads.event_markers(count - 199, 200))


def profile(count: int, _: str) -> Ask:
    arguments = {"table": "events", "profile": True, "limit": count}
    return Ask("table_sample", arguments, rf"\nstatus\t[\s\S]*the first {count} rows")


def batch(engine: str, count: int, _: str) -> Ask:
    sql = f"INSERT INTO batched (id, ref) VALUES ({placeholders(engine, 2)})"
    arguments = {"sql": sql, "params_list": [[n, f"ref {n}"] for n in range(count)]}
    return Ask("sql_batch", arguments, rf"\b{count} rows committed")


def row_cases(engine: str) -> Iterator[Case]:
    as_json = ROOMY | {"DB_RESULT_FORMAT": "json"}
    masked = ROOMY | {"DB_MASKED_COLUMNS": "note=last4"}
    whole = ROOMY | {"DB_MAX_CELL_CHARS": "10000000"}
    yield Case("plain rows", 200, "rows", rows, ROOMY, ways=EVERY_WAY)
    yield Case("parameters", 100, "values", partial(parameters, engine), ROOMY, ways=EVERY_WAY)
    yield Case("guarded table", 200, "rows", without_notes, ROOMY | HIDDEN, ways=EVERY_WAY)
    yield Case("masked table", 200, "rows", without_notes, masked)
    yield Case("JSON result", 200, "rows", partial(rows, pattern=r'\A\{"'), as_json)
    yield Case("wide rows", 100, "columns", wide_rows, ROOMY)
    yield Case("wide rows, guarded", 100, "columns", wide_rows, ROOMY | HIDDEN)
    yield Case("huge cell, cut", 1_000_000, "characters", partial(huge_cell, engine, 2_000))
    yield Case("huge cell, whole", 1_000_000, "characters", partial(huge_cell, engine, 0), whole)
    yield Case("keep a result", 5_000, "rows", keep)
    yield Case("last page of a kept result", 5_000, "rows", last_page, prepare=keep)
    yield Case("profile", 1_000, "rows", profile)


def catalog_cases(engine: str) -> Iterator[Case]:
    def url(tables: int) -> str:
        return url_of(engine, "words" if tables == seed.WIDE_TABLES else "words_10x")

    def case(name: str, ask: Ask, ways: tuple[str, ...] = ("stdio",)) -> Case:
        sized = Case(name, seed.WIDE_TABLES, "tables", lambda *_: ask, url=url, ways=ways)
        return replace(sized, grows=engine != "mysql")

    first_hit = r"\A.*\n.*penguin_shipments"
    for tool in ("tables_list", "columns_search"):
        yield case(f"{tool}, one word", Ask(tool, {"pattern": "penguin"}, first_hit))
        ways = EVERY_WAY if tool == "tables_list" else ("stdio",)
        yield case(f"{tool}, a question", Ask(tool, {"pattern": QUESTION}, first_hit), ways)
    mistakes = {
        "table": ("SELECT * FROM pengiun_shipments", "penguin_shipments"),
        "column": ("SELECT penguin_wieght FROM penguin_shipments", "penguin_weight"),
    }
    for kind, (sql, advice) in mistakes.items():
        ask = Ask("sql_query", {"sql": sql}, f"Hint: .*{advice}", fails=True)
        yield case(f"advice on a misspelled {kind}", ask)


def sqldock(home: Path, env: dict[str, str], *databases: str) -> Contender:
    command = [os.environ["SQLDOCK"], *databases]
    return Contender("sqldock", command, {"HOME": str(home), **env}, {}, {})


def repeat(once: Callable[[], float]) -> Result:
    first_ms, times = once(), list[float]()
    deadline = time.monotonic() + SECONDS
    while len(times) < FEWEST_CALLS or (len(times) < MOST_CALLS and time.monotonic() < deadline):
        times.append(once())
    return {"first_ms": first_ms, "p50_ms": median(times)}


def time_calls(engine: str, home: Path, case: Case, way: str, size: int) -> Result:
    def checked(ask: Ask) -> tuple[str, float]:
        if case.pause_s:
            time.sleep(case.pause_s)
        failed, text, ms = session.call(ask)
        ask.check(failed, text)
        return text, ms

    url = case.url(size) if case.url else url_of(engine)
    databases = [] if "DB_CONNECTIONS_JSON" in case.env else [url]
    with WAYS[way](sqldock(home, case.env, *databases)) as session:
        prepared = checked(case.prepare(size))[0] if case.prepare else ""
        times = repeat(lambda: checked(case.ask(size, prepared))[1])
        return times | {"peak_mib": session.peak_mib()}


def time_start(engine: str, home: Path, connections: int) -> Result:
    server = sqldock(home, {}, *(f"database_{n}={url_of(engine)}" for n in range(connections)))
    peaks = []

    def once() -> float:
        with Client(server) as client:
            reply, _ = client.initialize().request("tools/list", {})
            peaks.append(client.update_peak())
        if b'"connection"' not in reply.raw:
            raise Failure(f"no tool takes a connection: {reply.raw[:200]!r}")
        return (reply.received_at - client.spawned_at) * 1e3

    return repeat(once) | {"peak_mib": max(peaks)}


def at_both_sizes(measure: Callable[[int], Result], size: int, grows: bool = True) -> Result:
    result: Result = {}
    try:
        result |= measure(size)
        if grows:
            result |= {f"{key}_10x": value for key, value in measure(10 * size).items()}
            result["growth"] = result["p50_ms_10x"] / result["p50_ms"]
    except Failure as failure:
        result["failure"] = str(failure)
    return result


def results(engine: str, home: Path) -> Iterator[Result]:
    def run(*cases: Case) -> Iterator[Result]:
        for case in cases:
            for way in case.ways:
                measure = partial(time_calls, engine, home, case, way)
                about = {"case": case.name, "way": way, "size": f"{case.size:,} {case.unit}"}
                yield about | at_both_sizes(measure, case.size, case.grows)

    yield from run(*row_cases(engine), *catalog_cases(engine))
    about = {"case": "start to tool list", "way": "stdio", "size": "50 connections"}
    yield about | at_both_sizes(partial(time_start, engine, home), 50)

    writer = files.sqldock(engine, home)
    files.own_client(engine, "CREATE TABLE batched (id bigint, ref varchar(20));")
    inserts = partial(batch, engine)
    yield from run(Case("batch", 500, "rows", inserts, writer.env, lambda _: writer.command[1]))
    files.own_client(engine, "DROP TABLE batched;")
    if engine == "sqlite":
        return

    with links.tunnel(url_of(engine), home) as connection:
        routes = {
            "direct": url_of(engine),
            "TLS": url_of(engine, tls="require"),
            "SSH tunnel": connection,
        }
        for name, route in routes.items():
            env = ROOMY | {"DB_CONNECTIONS_JSON": json.dumps({"bench": route})}
            yield from run(Case(f"{name}, one row", 1, "row", rows, env, grows=False))
            if name != "direct":
                yield from run(Case(name, 200, "rows", rows, env))

    with links.delayed(port_of(engine)) as port:
        url = url_of(engine, port=port)
        plain = Case("plain read", 1, "row", rows, url=lambda _: url, grows=False)
        with_parameters = replace(plain, name="parameters", ask=partial(parameters, engine))
        guarded = replace(plain, name="guarded table", ask=without_notes, env=HIDDEN)
        cases = [plain, with_parameters, guarded]
        # A call that follows at once may wait for work that the last one left behind.
        cases += [replace(case, name=f"{case.name}, after a pause", pause_s=0.1) for case in cases]
        for result in run(*cases):
            if "p50_ms" in result:
                result["round_trips"] = round(result["p50_ms"] / links.ROUND_TRIP_MS, 1)
            yield result | {"workload": f"delay_{links.ROUND_TRIP_MS}_ms"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=seed.ENGINES)
    engine = parser.parse_args().engine
    with tempfile.TemporaryDirectory() as home:
        for result in results(engine, Path(home)):
            print(json.dumps({"engine": engine, "workload": "wide", **result}), flush=True)


if __name__ == "__main__":
    main()
