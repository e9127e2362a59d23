"""Each limit that the manual states is passed, under a cap on memory and processor time.

The refusal must name the limit, and the server must answer the next call.
"""

import json
import socket
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from scratch import ENGINES, SERVERS, HttpServer, database, digits, rows
from support import SQLDOCK, Server, clean_env, eventually

KIB, MIB = 1 << 10, 1 << 20
# Unlike the limit on address space, this one leaves out what is only reserved.
CAPPED = ("prlimit", f"--data={1024 * MIB}", "--cpu=120", "--core=0", SQLDOCK)
NO_HURRY = {"DB_STATEMENT_TIMEOUT_MS": "120000", "DB_ACCESS": "read_write"}
FLOOD = f"SELECT d0.d, '{'x' * 1000}' AS x FROM {digits(6)}"

on_engines = pytest.mark.parametrize("engine", ENGINES)
with_and_without_rules = pytest.mark.parametrize(
    "rules", [{}, {"DB_HIDDEN_COLUMNS": "counter.n"}], ids=["plain", "rules"]
)


@pytest.fixture
def engine():
    return "sqlite"


@pytest.fixture
def db(engine, tmp_path):
    with database(engine, tmp_path) as db:
        yield db


@pytest.fixture
def serve(tmp_path, db):
    @contextmanager
    def serve(*others, **env):
        env = {**NO_HURRY, "DB_FILES_DIR": tmp_path, **env}
        env = {key: str(value) for key, value in env.items()}
        with Server(tmp_path, db.url(), *others, program=CAPPED, env=env) as server:
            yield server
            assert "12345" in server.ok("sql_query", sql="SELECT 12344 + 1")

    return serve


@pytest.fixture
def host(tmp_path, db):
    @contextmanager
    def host(**env):
        with HttpServer(tmp_path, db.url(), program=CAPPED, env=NO_HURRY | env) as server:
            yield server
            with server.client() as client:
                client.request("GET", "/health")
                assert client.answer() == (200, '{"ok":true}')

    return host


def assert_has(text, *parts):
    assert all(part in text for part in parts), text[:2000]


def send_line(server, line):
    unsent = memoryview(line + b"\n")
    while unsent:
        unsent = unsent[server.process.stdin.write(unsent) :]
    return server.receive(120)


def call_line(arguments):
    params = b'{"name":"sql_query","arguments":%s}' % arguments
    return b'{"jsonrpc":"2.0","id":0,"method":"tools/call","params":%s}' % params


# Messages and SQL


def test_a_message_may_have_16_mib(serve):
    line = call_line(b'{"sql":"SELECT 7"}')
    with serve() as server:
        assert_has(json.dumps(send_line(server, line.ljust(16 * MIB))), "(1 row)")
        for size in (16 * MIB + 1, 100 * MIB):
            reply = send_line(server, line.ljust(size))
            assert reply["id"] == 0 and "16 MiB" in reply["error"]["message"]


@pytest.mark.parametrize("item", [b"0", b"[0]", b'{"":0}'], ids=["numbers", "arrays", "objects"])
def test_a_message_full_of_tiny_values_is_refused(serve, item):
    values = b",".join([item] * ((16 * MIB - 200) // (len(item) + 1)))
    with serve() as server:
        reply = send_line(server, call_line(b'{"sql":"SELECT ?","params":[%s]}' % values))
        assert reply["id"] == 0 and ("error" in reply or reply["result"]["isError"])


def test_a_message_that_nests_without_end_is_refused(serve):
    with serve() as server:
        reply = send_line(server, call_line(b'{"params":%s}' % (b"[" * 100_000 + b"]" * 100_000)))
        assert_has(reply["error"]["message"], "recursion limit")


# What each builds from a size, the greatest size that is allowed, and the refusal's words.
SQL_LIMITS = {
    "text": (lambda n: f"SELECT '{'x' * (n - 14)}' AS x", MIB, "1 MiB"),
    "brackets": (lambda n: f"SELECT {'(' * n}1{')' * n}", 100, "100 deep"),
    "subqueries": (lambda n: f"SELECT {'(SELECT ' * n}1{')' * n}", 100, "100 deep"),
    "chain": (lambda n: f"SELECT 1{'+1' * n}", 19_999, "40000 tokens"),
    "unions": (lambda n: f"SELECT 1, 2{' UNION SELECT 1, 2' * n}", 2_000, "2000 queries"),
}


@on_engines
@with_and_without_rules
@pytest.mark.parametrize("limit", SQL_LIMITS)
def test_sql_at_a_limit_reaches_the_engine_and_past_it_is_refused(serve, rules, limit):
    build, most, words = SQL_LIMITS[limit]
    with serve(**rules) as server:
        failed, text = server.outcome(server.start("sql_query", sql=build(most)))
        # An engine may have a lower limit of its own.
        assert not failed or text.startswith("Database error"), text
        for tool in ("sql_query", "sql_explain", "sql_execute"):
            assert_has(server.error(tool, sql=build(most + 1)), "Refused by size", words)


@with_and_without_rules
def test_a_flat_list_may_fill_the_text(serve, rules):
    sql = f"SELECT count(*) FROM digits WHERE d IN (1{',1' * (MIB // 2 - 30)})"
    with serve(**rules) as server:
        assert rows(server.ok("sql_query", sql=sql)) == ["1"]


@on_engines
def test_a_statement_takes_65535_parameters(serve, engine):
    def query(count):
        places = (f"${n + 1}" if engine == "postgres" else "?" for n in range(count))
        sql = f"SELECT count(*) FROM digits WHERE d IN ({','.join(places)})"
        return {"sql": sql, "params": [1] * count}

    with serve() as server:
        # SQLite has a lower limit of its own.
        most = 32_766 if engine == "sqlite" else 65_535
        assert rows(server.ok("sql_query", **query(most))) == ["1"]
        assert_has(server.error("sql_query", **query(65_536)), "Invalid arguments", "65535")


def test_a_batch_takes_100000_rows(serve, db):
    sql = "INSERT INTO entries VALUES (?)"
    with serve() as server:
        text = server.error("sql_batch", sql=sql, params_list=[[1]] * 100_001)
        assert_has(text, "Invalid arguments", "100000")
        server.ok("sql_batch", sql=sql, params_list=[[1]] * 100_000)
    assert db.number("SELECT count(*) FROM entries") == 100_000


# Budgets


@on_engines
@pytest.mark.parametrize("result_format", ["tsv", "json"])
def test_the_default_budgets_cut_millions_of_rows(serve, result_format):
    with serve(DB_RESULT_FORMAT=result_format) as server:
        by_rows = server.ok("sql_query", sql=f"SELECT d0.d FROM {digits(7)}", max_rows=1_000_000)
        by_bytes = server.ok("sql_query", sql=FLOOD)
    assert len(by_bytes.encode()) <= 100_000
    if result_format == "tsv":
        assert_has(by_rows, "(200 rows", "truncated by max_rows")
        assert_has(by_bytes, "truncated by max_result_bytes")
    else:
        assert json.loads(by_rows)["row_count"] == 200
        assert json.loads(by_bytes)["truncated_by"] == "bytes"


def test_the_greatest_budgets_hold(serve):
    most = {"DB_MAX_ROWS": 1_000_000, "DB_MAX_RESULT_BYTES": 50_000_000}
    with serve(DB_MAX_CELL_CHARS=10_000_000, **most) as server:
        text = server.ok("sql_query", sql=f"SELECT d0.d FROM {digits(7)}")
        assert_has(text[-200:], "(1000000 rows", "truncated by max_rows")
        text = server.ok("sql_query", sql="SELECT printf('%.*c', 10000001, 'x') AS x")
        assert_has(text[-200:], "…+1 char")
        # The harness reads a long line too slowly.
        server.start("sql_query", sql=FLOOD)
        with open(server.process.stdout.fileno(), "rb", closefd=False) as replies:
            text = json.loads(replies.readline())["result"]["content"][0]["text"]
        assert 49_000_000 < len(text.encode()) <= 50_000_000
        assert_has(text[-200:], "truncated by max_result_bytes")


@on_engines
def test_a_huge_cell_is_cut(serve, engine):
    cell = "printf('%.*c', 30000000, 'x')" if engine == "sqlite" else "repeat('x', 30000000)"
    with serve() as server:
        text = server.ok("sql_query", sql=f"SELECT {cell} AS x")
        assert rows(text) == ["x" * 2000 + "\\…+29998000 chars"]


def test_a_sqlite_value_may_have_256_mib(serve):
    with serve() as server:
        assert_has(server.ok("sql_query", sql=f"SELECT zeroblob({256 * MIB})"), "1 cell truncated")
        assert_has(server.error("sql_query", sql=f"SELECT zeroblob({256 * MIB + 1})"), "too big")
        row = ", ".join(f"zeroblob({255 * MIB + n}) || ''" for n in range(8))
        assert_has(server.error("sql_query", sql=f"SELECT {row}"), "memory")


@on_engines
def test_the_time_limit_stops_a_statement(serve, db):
    with serve(DB_STATEMENT_TIMEOUT_MS=2000) as server:
        text = server.error("sql_query", sql=f"SELECT {db.endless}")
        assert_has(text, "Timed out", "2000 ms", "statement_timeout_ms")
        eventually(lambda: db.running() == 0)


@pytest.mark.parametrize("engine", SERVERS)
def test_a_burst_of_calls_shares_five_sessions(serve, db):
    """Each waiting call has a thread, whose stack counts towards the cap."""
    with serve() as server:
        calls = [server.start("sql_query", sql=f"SELECT {db.pause(0.02)}") for _ in range(60)]
        assert not any(server.receive()["result"].get("isError") for _ in calls)
        assert len(db.sessions()) <= 5


def test_waits_for_a_sign_in_and_for_a_lock_end(serve, db):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        closing(sqlite3.connect(db.path, isolation_level=None)) as rival,
    ):
        place = f"nobody@127.0.0.1:{silent.getsockname()[1]}/none"
        urls = {
            "postgres": f"postgres://{place}",
            "mysql": f"mysql://{place}",
            "hasty": f"postgres://{place}2?connect_timeout=1",
        }
        with serve(*(f"{name}={url}" for name, url in urls.items())) as server:
            rival.execute("BEGIN IMMEDIATE")
            calls = [server.start("sql_query", sql="SELECT 1", connection=name) for name in urls]
            calls.append(server.start("sql_execute", sql="INSERT INTO entries VALUES (1)"))
            replies = {reply["id"]: reply for reply in (server.receive() for _ in calls)}
            rival.execute("ROLLBACK")
    for call, words in zip(
        calls, ["within 10 s", "within 10 s", "within 1 s", "locked"], strict=True
    ):
        assert_has(json.dumps(replies[call]), words)


# Writes


@on_engines
def test_a_statement_may_change_1000_rows(serve, db):
    db.run(f"INSERT INTO entries SELECT 0 FROM {digits(3)}; INSERT INTO entries VALUES (1)")
    with serve() as server:
        text = server.error("sql_execute", sql="DELETE FROM entries WHERE n < 2")
        assert_has(text, "Refused by max_affected_rows", "1000")
        assert len(db.entries()) == 1001
        server.ok("sql_execute", sql="DELETE FROM entries WHERE n < 1")
    assert db.entries() == [1]


def test_a_caller_may_have_100_commands_waiting(serve):
    with serve() as server:
        for n in range(100):
            text = server.error("sql_execute", sql=f"UPDATE entries SET n = {n}")
            assert_has(text, "Held for approval")
        text = server.error("sql_execute", sql="UPDATE entries SET n = 100")
        assert_has(text, "Refused by approval", "100 commands")


def test_the_audit_log_keeps_4000_characters_of_sql(serve, tmp_path):
    sql = f"SELECT '{'é' * 400_000}' AS x"
    with serve(DB_AUDIT_LOG="sql", DB_AUDIT_FILE="audit.log", DB_FILES_DIR="") as server:
        server.ok("sql_query", sql=sql)
        assert json.loads((tmp_path / "audit.log").read_text())["sql"] == sql[:4000]


class Hook(BaseHTTPRequestHandler):
    """Accepts, in as many bytes as the statement's parameter says. For 0 it never answers."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        size = (asked.get("paramsPreview") or [100])[0]
        with suppress(ConnectionError):
            if size == 0:
                self.rfile.read(1)
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"status":"accept"}'.ljust(min(size, MIB)))
            for _ in range(size // MIB):
                self.wfile.write(b" " * MIB)


def test_a_hook_may_answer_with_64_kib_and_must_do_so_in_time(serve):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        try:
            with serve(DB_POLICY_HOOK=f"http://127.0.0.1:{hook.server_port}") as server:
                server.ok("sql_query", sql="SELECT ?", params=[64 * KIB])
                for size in (64 * KIB + 1, 4096 * MIB, 0):
                    text = server.error("sql_query", sql="SELECT ?", params=[size])
                    assert_has(text, "Refused by policy_hook")
        finally:
            hook.shutdown()


# Files


@on_engines
def test_an_export_past_its_limit_leaves_no_file(serve, db, tmp_path):
    (files := tmp_path / "files").mkdir()
    with serve(DB_FILES_DIR=files, DB_MAX_EXPORT_BYTES=5 * MIB) as server:
        text = server.error("data_export", sql=FLOOD, path="flood.csv")
        assert_has(text, "Refused by max_export_bytes", str(5 * MIB))
        eventually(lambda: db.running() == 0)
    assert list(files.iterdir()) == []


def load(server, home, *parts):
    """Imports a file into `entries`, and does not leave it on the disk."""
    with (file := home / "in.csv").open("wb") as out:
        out.writelines(parts)
    try:
        return server.outcome(server.start("data_import", table="entries", path=file.name))
    finally:
        file.unlink()


@pytest.mark.parametrize(
    ("within", "past"),
    [(b"title\n" * 49, b"title\n" * 50), (b"t" * 255 * KIB + b"\n", b"t" * 256 * KIB + b"\n")],
    ids=["50 rows", "256 KiB"],
)
def test_a_header_must_come_early(serve, db, tmp_path, within, past):
    with serve() as server:
        failed, text = load(server, tmp_path, past, b"n\n1\n")
        assert failed and text.startswith("Invalid arguments"), text
        failed, text = load(server, tmp_path, within, b"n\n2\n")
        assert not failed, text
    assert db.entries() == [2]


def test_a_row_may_have_64_mib(serve, db, tmp_path):
    db.run("ALTER TABLE entries ADD COLUMN note text")
    with serve() as server:
        failed, text = load(server, tmp_path, b"n,note\n1,", b"x" * 63 * MIB, b"\n")
        assert not failed, text
        for start in (b"2,", b'2,"'):
            failed, text = load(server, tmp_path, b"n,note\n", start, b"x" * 65 * MIB, b"\n")
            assert failed and "line 2" in text and "64 MiB" in text, text
    assert db.run("SELECT n, length(note) FROM entries") == [f"1\t{63 * MIB}"]


def test_a_row_of_nothing_but_delimiters_is_refused(serve, db, tmp_path):
    with serve() as server:
        failed, text = load(server, tmp_path, b"n\n1\n", b"," * 65 * MIB, b"\n")
        assert failed and text.startswith("Invalid arguments") and "line 3" in text, text
    assert db.entries() == []


# HTTP


def test_a_request_may_have_4_mib(host):
    line = call_line(b'{"sql":"SELECT 7"}')
    with host() as server:
        with server.client() as client:
            client.request("POST", "/mcp", line.ljust(4 * MIB), client.headers)
            assert_has(client.answer()[1], "(1 row)")
        # Neither body is sent to its end, since the server answers without reading on.
        size = 4 * MIB + 1
        for header, body in [
            ({"Content-Length": str(size)}, b""),
            ({"Transfer-Encoding": "chunked"}, b"%x\r\n%s" % (size, line.ljust(size))),
        ]:
            with server.client() as client:
                client.request("POST", "/mcp", headers=client.headers | header)
                client.send(body)
                status, text = client.answer()
                assert status == 413 and "max_body_bytes" in text


def test_a_request_full_of_tiny_values_is_refused(host):
    values = b",".join([b'{"":0}'] * ((4 * MIB - 200) // 7))
    with host() as server, server.client() as client:
        line = call_line(b'{"sql":"SELECT ?","params":[%s]}' % values)
        client.request("POST", "/mcp", line, client.headers)
        status, text = client.answer()
        assert status == 413 or "Invalid arguments" in text, text


def test_calls_past_the_rate_are_refused(host):
    with host(MCP_MAX_CALLS_PER_MINUTE="1") as server, server.client() as client:
        assert not client.call("sql_query", sql="SELECT 1")[0]
        client.start("sql_query", sql="SELECT 1")
        status, text = client.answer()
        assert status == 429 and "max_calls_per_minute" in text


@pytest.mark.parametrize("engine", ["postgres"])
def test_calls_past_the_queue_are_refused(host, db):
    def probe():
        with server.client() as client:
            client.start("sql_query", sql="SELECT 1")
            return client.answer()

    with host(MCP_MAX_QUEUE="4") as server:
        hogs = [server.client() for _ in range(4)]
        for hog in hogs:
            hog.start("sql_query", sql=f"SELECT {db.endless}")
        eventually(lambda: db.sleeping() == 4)
        status, text = probe()
        assert status == 429 and "max_queue" in text
        for hog in hogs:
            hog.close()
        eventually(lambda: db.running() == 0 and probe()[0] == 200)


# Settings

RANGES = {
    "DB_MAX_ROWS": (1, 1_000_000),
    "DB_MAX_RESULT_BYTES": (1_000, 50_000_000),
    "DB_MAX_CELL_CHARS": (16, 10_000_000),
    "DB_STATEMENT_TIMEOUT_MS": (100, 3_600_000),
    "DB_POOL_MAX": (1, 500),
    "DB_APPROVAL_TTL_SECONDS": (1, 604_800),
    "DB_POLICY_HOOK_TIMEOUT_MS": (10, 600_000),
    "DB_BATCH_SIZE": (1, 1_000_000),
    "DB_MAX_EXPORT_BYTES": (1_000, 10 << 30),
}


@pytest.mark.parametrize("variable", RANGES)
def test_a_setting_out_of_its_range_stops_start_up(db, tmp_path, variable):
    def start(value):
        env = clean_env(tmp_path, **{variable: str(value)})
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run([*CAPPED, db.url()], env=env, timeout=60, check=False, **streams)

    least, most = RANGES[variable]
    assert start(least).returncode == start(most).returncode == 0
    too_much = 1 << 64 if variable == "DB_MAX_EXPORT_BYTES" else most + 1
    for done in map(start, (least - 1, too_much)):
        assert done.returncode == 2 and variable in done.stderr, done.stderr
