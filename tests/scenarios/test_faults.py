"""Networks, databases, disks and clients fail.

After each fault, nothing acknowledged is lost, nothing has run twice, no statement is left running,
and the next call works.
"""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from fault_proxy import AFTER, BEFORE, CUT, FAULTS, HALF_CLOSE, MOMENTS, STALL, Proxy
from scratch import ENGINES, SERVERS, HttpServer, Postgres, database, digits, rows
from support import AS_OWNER, SQLDOCK, TOOLS, Server, eventually, free_port

ADD_ONE = "UPDATE counter SET n = n + 1 WHERE id = 1"
READ = "SELECT n FROM counter WHERE id = 1"
DESTRUCTIVE = "UPDATE counter SET n = n + 1"
# Only the time limit ends a stall. Elsewhere it is too long to be what stops a statement.
SHORT, LONG = 2_000, 120_000

on_servers = pytest.mark.parametrize("db", SERVERS, indirect=True)
on_engines = pytest.mark.parametrize("db", ENGINES, indirect=True)
on_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    with database("postgres", folder) as postgres, database("mysql", folder) as mysql:
        yield {"postgres": postgres, "mysql": mysql}


@pytest.fixture
def db(request, shared, tmp_path):
    if request.param == "sqlite":
        with database("sqlite", tmp_path) as db:
            yield db
    else:
        yield (db := shared[request.param])
        db.end_sessions()
        db.run("UPDATE counter SET n = 0; DELETE FROM entries")


@pytest.fixture
def proxy(db):
    with Proxy(db.port) as proxy:
        yield proxy


def serve(home, url, timeout=LONG, **env):
    env = {"DB_ACCESS": "read_write", "DB_STATEMENT_TIMEOUT_MS": timeout, **env}
    # SIGXFSZ stays ignored, as Python has it, so a write past RLIMIT_FSIZE fails as on a full disk.
    return Server(
        home, url, env={key: str(value) for key, value in env.items()}, restore_signals=False
    )


def serve_through(home, db, proxy, fault, **env):
    return serve(home, db.url(proxy.port), SHORT if fault == STALL else LONG, **env)


def add_one_after(subquery):
    return f"{ADD_ONE} AND {subquery} >= 0"


def assert_recovered(server, db, count):
    """Nothing runs, the counter is at `count`, and its row can be written and read."""
    eventually(lambda: db.running() == 0, 15)
    assert db.counter() == count
    server.ok("sql_execute", sql=ADD_ONE)
    assert rows(server.ok("sql_query", sql=READ)) == [str(count + 1)]
    assert db.counter() == count + 1


def resume(proxy):
    """Ends any stall, and waits until the broken connections are gone."""
    assert proxy.struck, "the fault never struck"
    proxy.resume()
    eventually(lambda: not any(link.is_alive() for link in proxy.struck))


def fill_pool(server, db, size):
    """Leaves `size` idle sessions."""

    def is_full():
        calls = [server.start("sql_query", sql=f"SELECT {db.pause(0.1)}") for _ in range(size)]
        outcomes(server, calls)
        return len(db.sessions()) >= size

    eventually(is_full)


def outcomes(server, calls):
    """Whether each call failed, and its text, in whatever order the replies come."""
    replies = {reply["id"]: reply["result"] for reply in (server.receive() for _ in calls)}
    return [(bool(replies[id].get("isError")), replies[id]["content"][0]["text"]) for id in calls]


def cancel(server, call):
    server.notify("notifications/cancelled", {"requestId": call})


def sqldock(home, *arguments):
    env = {"HOME": str(home)}
    done = subprocess.run(
        [SQLDOCK, *arguments], env=env, capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# The network


@on_servers
@pytest.mark.parametrize("moment", [BEFORE, AFTER])
@pytest.mark.parametrize("fault", [CUT, HALF_CLOSE])
def test_a_read_on_a_pooled_connection_that_breaks_is_answered(tmp_path, db, proxy, fault, moment):
    with serve_through(tmp_path, db, proxy, fault) as server:
        server.ok("sql_execute", sql=ADD_ONE)
        proxy.arm(fault, moment, READ)
        assert rows(server.ok("sql_query", sql=READ)) == ["1"]
        resume(proxy)
        assert_recovered(server, db, 1)


@on_servers
@pytest.mark.parametrize("moment", [BEFORE, AFTER])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_write_that_breaks_before_its_commit_changes_nothing(tmp_path, db, proxy, fault, moment):
    with serve_through(tmp_path, db, proxy, fault) as server:
        server.ok("sql_execute", sql=ADD_ONE)
        proxy.arm(fault, moment, ADD_ONE)
        text = server.error("sql_execute", sql=ADD_ONE)
        assert text.startswith("Timed out" if fault == STALL else "Connection error"), text
        resume(proxy)
        assert_recovered(server, db, 1)


@on_servers
@pytest.mark.parametrize("tool", ["sql_query", "sql_execute"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_statement_whose_connection_breaks_is_stopped(tmp_path, db, proxy, fault, tool):
    sql = f"SELECT {db.endless}" if tool == "sql_query" else add_one_after(db.endless)
    with serve_through(tmp_path, db, proxy, fault) as server:
        if fault == STALL:
            proxy.arm(STALL, AFTER, sql)
        call = server.start(tool, sql=sql)
        if fault != STALL:
            eventually(db.sleeping)
            proxy.strike(fault)
        failed, text = server.outcome(call)
        assert failed and text.startswith("Timed out" if fault == STALL else "Connection error")
        eventually(lambda: not db.sleeping(), 10)
        resume(proxy)
        assert_recovered(server, db, 0)


@on_servers
@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_commit_that_breaks_is_in_doubt_and_not_repeated(tmp_path, db, proxy, fault, moment):
    with serve_through(tmp_path, db, proxy, fault) as server:
        server.ok("sql_execute", sql=ADD_ONE)
        proxy.arm(fault, moment, "COMMIT")
        text = server.error("sql_execute", sql=ADD_ONE)
        assert text.startswith("Outcome unknown") and "may or may not" in text, text
        resume(proxy)
        # A stalled COMMIT arrives in the end, perhaps together with the end of its connection.
        eventually(lambda: not db.sessions())
        possible = [2] if moment == AFTER else [1, 2] if fault == STALL else [1]
        count = db.counter()
        assert count in possible
        assert_recovered(server, db, count)


@on_servers
@pytest.mark.parametrize("fault", FAULTS)
def test_a_batch_whose_commit_breaks_names_the_rows_in_doubt(tmp_path, db, proxy, fault):
    with serve_through(tmp_path, db, proxy, fault, DB_BATCH_SIZE=2) as server:
        proxy.arm(fault, AFTER, "COMMIT")
        sql = f"INSERT INTO entries VALUES ({'$1' if db.engine == 'postgres' else '?'})"
        sets = [[n] for n in range(6)]
        text = server.error("sql_batch", sql=sql, params_list=sets, transaction="batch")
        assert text.startswith("Outcome unknown") and "rows 1 to 2 may or may not" in text, text
        resume(proxy)
        assert_recovered(server, db, 0)
        assert db.entries() == [0, 1]


@on_servers
def test_an_export_that_is_cut_and_starts_again_has_each_row_once(tmp_path, db, proxy):
    with serve_through(tmp_path, db, proxy, CUT, DB_FILES_DIR=tmp_path) as server:
        server.ok("sql_query", sql=READ)
        sql = f"SELECT d0.d * 100 + d1.d * 10 + d2.d AS n, repeat('x', 999) FROM {digits(3)}"
        proxy.arm(CUT, AFTER, sql)
        server.ok("data_export", sql=sql, path="out.csv")
        lines = (tmp_path / "out.csv").read_text().splitlines()[1:]
        assert sorted(int(line.split(",")[0]) for line in lines) == list(range(1000))
        resume(proxy)
        assert_recovered(server, db, 0)


@on_servers
@pytest.mark.parametrize("fault", FAULTS)
def test_a_pool_that_breaks_while_idle_costs_at_most_one_call(tmp_path, db, proxy, fault):
    with serve_through(tmp_path, db, proxy, fault) as server:
        fill_pool(server, db, 3)
        proxy.strike(fault)
        if fault == STALL:
            assert server.error("sql_query", sql=READ).startswith("Timed out")
        server.ok("sql_execute", sql=ADD_ONE)
        proxy.resume()
        assert_recovered(server, db, 1)


@on_servers
def test_a_connection_that_stalls_for_good_is_closed(tmp_path, db, proxy):
    """Each one that is kept holds a thread, of which there are only 512."""
    with serve_through(tmp_path, db, proxy, STALL, DB_POOL_MAX=1) as server:
        proxy.arm(STALL, BEFORE, READ)
        assert server.error("sql_query", sql=READ).startswith("Timed out")
        assert_recovered(server, db, 0)
        eventually(lambda: proxy.struck[0].host_has_closed, 15)


@on_servers
def test_a_transaction_that_stalls_for_good_gives_up_its_locks(tmp_path, db, proxy):
    with serve_through(tmp_path, db, proxy, STALL) as server:
        proxy.arm(STALL, BEFORE, "COMMIT")
        assert server.error("sql_execute", sql=ADD_ONE).startswith("Outcome unknown")
        eventually(lambda: db.run(f"{READ} FOR UPDATE SKIP LOCKED"), 15)
        assert_recovered(server, db, 0)


@on_postgres
def test_a_state_store_that_stalls_is_used_again(tmp_path, db, proxy):
    with (
        database("sqlite", tmp_path) as own,
        serve(tmp_path, own.url(), SHORT, DB_STATE_URL=db.url(proxy.port)) as server,
    ):
        server.ok("approvals_list")
        # As many calls as the store has sessions lose theirs.
        calls = []
        for stalled in range(5):
            proxy.arm(STALL, BEFORE, "sqldock_approvals")
            calls.append(server.start("approvals_list"))
            eventually(lambda before=stalled: len(proxy.struck) > before)
        assert all(failed for failed, _ in outcomes(server, calls))
        eventually(lambda: not server.outcome(server.start("approvals_list"))[0], 15)
        assert server.error("sql_execute", sql=DESTRUCTIVE).startswith("Held for approval")
        assert_recovered(server, own, 0)


# The database restarts


class OwnPostgres:
    def __init__(self, folder):
        self.data, self.port = folder / "data", free_port()
        self.url = f"postgres://postgres@127.0.0.1:{self.port}"
        self.control("initdb", "-U", "postgres", "-A", "trust", "--no-sync")

    def control(self, program, *arguments):
        command = [*AS_OWNER, TOOLS / "postgres/bin" / program, "-D", self.data, *arguments]
        subprocess.run(command, cwd="/", stdout=subprocess.DEVNULL, timeout=120, check=True)

    def start(self):
        # The machine stays up, so what was written outlives a crash without being synced.
        settings = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off"
        self.control("pg_ctl", "start", "-l", self.data / "log", "-o", settings)

    def stop(self, mode):
        self.control("pg_ctl", "stop", "-m", mode)


@pytest.fixture(scope="module")
def own_postgres():
    # Its owner cannot enter pytest's folders.
    with tempfile.TemporaryDirectory() as folder:
        if AS_OWNER:
            shutil.chown(folder, "nobody")
        postgres = OwnPostgres(Path(folder))
        postgres.start()
        yield postgres
        postgres.stop("immediate")


@contextmanager
def stopped(postgres, mode):
    postgres.stop(mode)
    try:
        yield
    finally:
        postgres.start()


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_the_database_restarts(tmp_path, own_postgres, mode):
    with Postgres(own_postgres.url) as db, serve(tmp_path, db.url()) as server:
        server.ok("sql_execute", sql=ADD_ONE)
        fill_pool(server, db, 3)
        with stopped(own_postgres, mode):
            pass
        assert_recovered(server, db, 1)

        call = server.start("sql_execute", sql=add_one_after(db.endless))
        eventually(db.sleeping)
        with stopped(own_postgres, mode):
            failed, text = server.outcome(call)
            assert failed and "nothing was changed" in text, text
            assert server.error("sql_query", sql=READ).startswith("Connection error")
            assert server.error("sql_execute", sql=ADD_ONE).startswith("Connection error")
        assert_recovered(server, db, 2)


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_the_database_restarts_inside_a_commit(tmp_path, own_postgres, mode):
    with Postgres(own_postgres.url) as db, serve(tmp_path, db.url()) as server:
        db.run(
            "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS"
            " 'BEGIN PERFORM pg_sleep(300); RETURN NULL; END';"
            "CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON entries INITIALLY DEFERRED"
            " FOR EACH ROW EXECUTE FUNCTION linger()"
        )
        server.ok("sql_execute", sql=ADD_ONE)
        call = server.start("sql_execute", sql="INSERT INTO entries VALUES (1)")
        eventually(db.sleeping)
        with stopped(own_postgres, mode):
            failed, text = server.outcome(call)
            assert failed and text.startswith("Outcome unknown"), text
        assert_recovered(server, db, 1)
        assert db.entries() == []


# The pool is exhausted


@on_servers
def test_calls_wait_for_a_full_pool_and_a_cancelled_one_never_runs(tmp_path, db):
    audit = tmp_path / "audit.log"
    with serve(tmp_path, db.url(), DB_POOL_MAX=2, DB_AUDIT_FILE=audit) as server:
        hogs = [server.start("sql_query", sql=f"SELECT {db.endless}") for _ in range(2)]
        eventually(lambda: db.sleeping() == 2)
        calls = [
            server.start("sql_execute", sql=f"INSERT INTO entries VALUES ({n})") for n in range(20)
        ]
        for call in calls[10:]:
            cancel(server, call)
        eventually(lambda: audit.read_text().count("Cancelled") == 10)
        assert len(db.sessions()) == 2 and db.entries() == []
        for hog in hogs:
            cancel(server, hog)
        assert not any(failed for failed, _ in outcomes(server, calls[:10]))
        assert_recovered(server, db, 0)
        assert db.entries() == list(range(10))


@on_engines
def test_a_flood_of_slow_writes_all_time_out_and_free_the_pool(tmp_path, db):
    with serve(tmp_path, db.url(), SHORT, DB_POOL_MAX=1) as server:
        calls = [server.start("sql_execute", sql=add_one_after(db.endless)) for _ in range(20)]
        for failed, text in outcomes(server, calls):
            assert failed and text.startswith("Timed out"), text
        assert_recovered(server, db, 0)


# The disk is full


@contextmanager
def disk_full(server, at):
    """No file of the server's can be written past the offset `at`."""
    pid, limit = server.process.pid, resource.RLIMIT_FSIZE
    before = resource.prlimit(pid, limit)
    resource.prlimit(pid, limit, (at, before[1]))
    yield
    resource.prlimit(pid, limit, before)


@on_engines
def test_a_full_disk_under_the_audit_file_stops_writes_and_keeps_the_chain(tmp_path, db):
    audit = tmp_path / "audit.log"
    with serve(tmp_path, db.url(), DB_AUDIT_FILE=audit) as server:
        for _ in range(5):
            server.ok("sql_execute", sql=ADD_ONE)
        # There is room for a part of a line.
        with disk_full(server, audit.stat().st_size + 40):
            assert server.error("sql_execute", sql=ADD_ONE).startswith("Refused by audit")
            assert rows(server.ok("sql_query", sql=READ)) == ["5"]
        assert "cannot write the audit log" in server.log.read_text()
        assert_recovered(server, db, 5)
    assert audit.read_text().count("sqldock.intent") == 6
    assert "13 lines are intact" in sqldock(tmp_path, "audit", "verify", audit)


@on_sqlite
def test_a_full_disk_under_standard_error_stops_only_writes(tmp_path, db):
    with serve(tmp_path, db.url()) as server:
        server.ok("sql_execute", sql=ADD_ONE)
        with disk_full(server, server.log.stat().st_size):
            call = server.start("sql_execute", sql=ADD_ONE)
            reply = server.receive(15)
            assert reply["id"] == call and "Refused by audit" in json.dumps(reply)
            assert rows(server.ok("sql_query", sql=READ)) == ["1"]
        assert_recovered(server, db, 1)


@on_servers
def test_a_full_disk_under_the_state_store_runs_nothing_and_loses_no_approval(tmp_path, db):
    with serve(tmp_path, db.url(), DB_AUDIT_LOG="off") as server:
        for _first_use_and_later in range(2):
            with disk_full(server, 1000):
                text = server.error("sql_execute", sql="DELETE FROM counter")
                assert "the state store cannot be used" in text, text
            held = re.search(r"apv_\w+", server.error("sql_execute", sql=DESTRUCTIVE))[0]
        sqldock(tmp_path, "approvals", "approve", held)
        with disk_full(server, 1000):
            assert "the state store cannot be used" in server.error("approval_run", id=held)
        assert db.counter() == 0
        server.ok("approval_run", id=held)
        server.error("approval_run", id=held)
        assert_recovered(server, db, 1)


@on_engines
def test_a_full_disk_under_an_export_leaves_the_old_file(tmp_path, db):
    (files := tmp_path / "files").mkdir()
    with serve(tmp_path, db.url(), DB_FILES_DIR=files) as server:
        server.ok("data_export", table="counter", path="old.csv")
        old = (files / "old.csv").read_text()
        with disk_full(server, 200_000):
            for path in ("old.csv", "new.csv"):
                sql = f"SELECT d0.d FROM {digits(6)}"
                text = server.error("data_export", sql=sql, path=path, overwrite=True)
                assert path in text and "File too large" in text, text
        assert {file.name: file.read_text() for file in files.iterdir()} == {"old.csv": old}
        server.ok("data_export", table="counter", path="new.csv")
        assert_recovered(server, db, 0)


@on_servers
def test_a_full_disk_under_a_batch_log_reports_what_was_committed(tmp_path, db):
    with serve(tmp_path, db.url(), DB_AUDIT_LOG="off") as server:
        sql = f"INSERT INTO entries VALUES ({'$1' if db.engine == 'postgres' else '?'})"
        sets = [[n] for n in range(100)]
        with disk_full(server, 1000):
            text = server.error("sql_batch", sql=sql, params_list=sets, transaction="each")
        assert "the batch log cannot be written" in text, text
        assert db.entries() == list(range(int(re.search(r"rows 1 to (\d+) committed", text)[1])))
        assert_recovered(server, db, 0)


@on_sqlite
def test_a_full_disk_under_a_sqlite_file_rolls_the_write_back(tmp_path, db):
    with serve(tmp_path, db.url()) as server:
        server.ok("sql_execute", sql=ADD_ONE)
        with disk_full(server, db.path.stat().st_size):
            text = server.error("sql_execute", sql=f"INSERT INTO entries SELECT 1 FROM {digits(4)}")
        assert "nothing was changed" in text or text.startswith("Outcome unknown"), text
        assert_recovered(server, db, 1)
        assert db.entries() == [] and db.run("PRAGMA integrity_check") == ["ok"]


# The host is killed


@on_engines
def test_a_host_killed_among_writes_has_kept_each_one_that_it_acknowledged(tmp_path, db):
    audit = tmp_path / "audit.log"
    with serve(tmp_path, db.url(), DB_AUDIT_FILE=audit) as server:
        sent = {
            server.start("sql_execute", sql=f"INSERT INTO entries VALUES ({n})"): n
            for n in range(60)
        }
        replies = [server.receive() for _ in range(15)]
    assert not any(reply["result"].get("isError") for reply in replies)
    eventually(lambda: db.running() == 0)
    entries = db.entries()
    assert {sent[reply["id"]] for reply in replies} <= set(entries)
    assert len(set(entries)) == len(entries) <= audit.read_text().count("sqldock.intent")
    with serve(tmp_path, db.url(), DB_AUDIT_FILE=audit) as server:
        assert_recovered(server, db, 0)
    assert "intact" in sqldock(tmp_path, "audit", "verify", audit)


@on_servers
@pytest.mark.parametrize("moment", [BEFORE, AFTER])
def test_a_host_killed_at_the_commit_of_an_approved_write_has_used_it_up(
    tmp_path, db, proxy, moment
):
    with serve(tmp_path, db.url(proxy.port)) as server:
        held = re.search(r"apv_\w+", server.error("sql_execute", sql=DESTRUCTIVE))[0]
        sqldock(tmp_path, "approvals", "approve", held)
        proxy.arm(STALL, moment, "COMMIT")
        server.start("approval_run", id=held)
        eventually(lambda: proxy.struck)
    proxy.strike(CUT)
    with serve(tmp_path, db.url(proxy.port)) as server:
        server.error("approval_run", id=held)
        assert_recovered(server, db, int(moment == AFTER))


@pytest.mark.parametrize(
    ("db", "tool"),
    [
        ("sqlite", "sql_execute"),
        ("postgres", "sql_execute"),
        ("postgres", "sql_query"),
        ("mysql", "sql_query"),
    ],
    indirect=["db"],
)
def test_the_engine_stops_the_statement_of_a_killed_host(tmp_path, db, tool):
    """MySQL has no time limit for a write, so there one runs to its end and is then rolled back."""
    sql = f"SELECT {db.endless}" if tool == "sql_query" else add_one_after(db.endless)
    with serve(tmp_path, db.url(), 2 * SHORT) as server:
        server.start(tool, sql=sql)
        eventually(db.running if db.engine == "sqlite" else db.sleeping)
    with serve(tmp_path, db.url()) as server:
        assert_recovered(server, db, 0)


@on_engines
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_a_host_that_is_told_to_end_stops_its_write(tmp_path, db, ending):
    with serve(tmp_path, db.url()) as server:
        server.start("sql_execute", sql=add_one_after(db.endless))
        eventually(db.running if db.engine == "sqlite" else db.sleeping)
        server.process.send_signal(ending)
        server.process.wait(30)
    with serve(tmp_path, db.url()) as server:
        assert_recovered(server, db, 0)


# A client stops reading

ROOMY = {"DB_MAX_ROWS": "10000", "DB_MAX_RESULT_BYTES": "50000000"}
# About ten megabytes, which no pipe or socket holds.
LARGE = f"SELECT '{'x' * 1000}' AS x FROM {digits(4)}"


@on_engines
def test_a_stdio_client_that_stops_reading_holds_nothing_and_loses_no_reply(tmp_path, db):
    with serve(tmp_path, db.url(), DB_POOL_MAX=1, **ROOMY) as server:
        calls = [server.start("sql_query", sql=LARGE)]
        eventually(lambda: "db_mcp.tool" in server.log.read_text())
        calls += [server.start("sql_execute", sql=ADD_ONE) for _ in range(10)]
        eventually(lambda: db.counter() == 10)
        endless = server.start("sql_execute", sql=add_one_after(db.endless))
        eventually(db.running)
        cancel(server, endless)
        eventually(lambda: "Cancelled" in server.log.read_text() and db.running() == 0)
        replies = outcomes(server, calls)
        assert not any(failed for failed, _ in replies) and len(rows(replies[0][1])) == 10_000
        assert_recovered(server, db, 10)


@on_servers
def test_a_stdio_client_that_stops_reading_and_goes_ends_the_host(tmp_path, db):
    with serve(tmp_path, db.url(), **ROOMY) as server:
        server.start("sql_query", sql=LARGE)
        eventually(lambda: "db_mcp.tool" in server.log.read_text())
        server.start("sql_execute", sql=add_one_after(db.endless))
        eventually(db.sleeping)
        server.process.stdin.close()
        server.process.stdin = None
        server.process.wait(30)
    with serve(tmp_path, db.url()) as server:
        assert_recovered(server, db, 0)


@on_sqlite
def test_a_client_that_never_reads_standard_error_is_still_answered(tmp_path, db):
    os.mkfifo(pipe := tmp_path / "server.log")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb"):
        server = serve(tmp_path, db.url())
        # A failure quotes the log, and must not wait on the pipe.
        server.log = Path(os.devnull)
        with server:
            # Their audit lines are several times what a pipe holds.
            for _ in range(1000):
                server.start("sql_query", sql=READ)
                assert not server.receive(15)["result"].get("isError")
            failed, text = server.outcome(server.start("sql_execute", sql=ADD_ONE))
            assert failed and text.startswith("Refused by audit"), text
    assert db.counter() == 0


@on_engines
def test_an_http_client_that_stops_reading_holds_up_no_other(tmp_path, db):
    env = {"DB_ACCESS": "read_write", "DB_POOL_MAX": "1", **ROOMY}
    with (
        HttpServer(tmp_path, db.url(), env=env) as server,
        server.client() as deaf,
        server.client() as other,
    ):
        deaf.start("sql_query", sql=LARGE)
        eventually(lambda: "db_mcp.tool" in server.log.read_text())
        assert not other.call("sql_execute", sql=ADD_ONE)[0]
        eventually(lambda: db.running() == 0)
        status, body = deaf.answer()
        assert status == 200 and "(10000 rows" in body[-200:]
        assert rows(deaf.call("sql_query", sql=READ)[1]) == ["1"]


# A cancel races with completion


@on_engines
def test_a_cancel_that_races_with_a_write_hits_no_other_and_is_audited_truly(tmp_path, db):
    audit, rounds = tmp_path / "audit.log", 40
    env = {"DB_POOL_MAX": 1, "DB_AUDIT_FILE": audit, "DB_AUDIT_LOG": "sql"}
    pause = "0" if db.engine == "sqlite" else db.pause(0.02)
    with serve(tmp_path, db.url(), **env) as server:
        for n in range(rounds):
            started = time.monotonic()
            server.ok("sql_execute", sql=ADD_ONE)
            took = time.monotonic() - started
            raced = server.start("sql_execute", sql=f"INSERT INTO entries VALUES ({n})")
            # The cancels sweep from a write's start to past its end, whatever the machine's speed.
            time.sleep(min(took, 0.1) * 1.5 * n / rounds)
            cancel(server, raced)
            server.ok("sql_execute", sql=add_one_after(pause))
        eventually(lambda: audit.read_text().count("db_mcp.tool") == 3 * rounds)
        assert_recovered(server, db, 2 * rounds)
    entries = db.entries()
    for line in map(json.loads, audit.read_text().splitlines()):
        if "ok" in line and (raced := re.search(r"VALUES \((\d+)\)", line.get("sql", ""))):
            in_doubt = line.get("error", "").startswith("Outcome unknown")
            assert entries.count(int(raced[1])) in ((0, 1) if in_doubt else (line["ok"],)), line


@on_servers
def test_a_cancel_that_arrives_after_its_statement_has_ended_hits_no_other(tmp_path, db, proxy):
    # Postgres's cancel request is known by its code.
    marker = "KILL" if db.engine == "mysql" else "\x04\xd2\x16\x2e"
    with serve(tmp_path, db.url(proxy.port), DB_POOL_MAX=1) as server:
        proxy.arm(STALL, AFTER, READ)
        first = server.start("sql_query", sql=READ)
        eventually(lambda: proxy.struck)
        proxy.arm(STALL, BEFORE, marker)
        cancel(server, first)
        eventually(lambda: len(proxy.struck) == 2)
        statement, late_cancel = proxy.struck
        statement.resume()
        second = server.start("sql_execute", sql=add_one_after(db.pause(1)))
        eventually(lambda: db.sleeping() or db.counter())
        late_cancel.resume()
        failed, text = server.outcome(second)
        assert not failed, text
        assert_recovered(server, db, 1)
