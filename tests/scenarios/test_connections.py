"""URLs, TLS, passwords, poolers, replicas and SQLite files, against real servers."""

import os
import shutil
import socket
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
from servers import (
    MARK,
    PASSWORD,
    PG,
    Daemon,
    ask,
    connected,
    debian_libraries,
    end_sessions,
    hand_over,
    listens,
    owned_folder,
    private,
    psql,
    refusal,
    rows,
    set_password,
)
from support import AS_OWNER, SQLDOCK, TOOLS, Server, clean_env, eventually, free_port

pytest_plugins = ["servers"]

APP = f"app:{PASSWORD}"
ENCRYPTED = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
CIPHER = "SHOW SESSION STATUS LIKE 'Ssl_cipher'"


@pytest.fixture(scope="module")
def replica(own_postgres):
    """It offers no TLS."""
    with own_postgres.replica() as server:
        yield server


@pytest.fixture
def closed_port():
    """Bound, so that nothing else can take it, and not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


# TLS on Postgres


def agrees_with_psql(home, url, expected):
    """`expected` is whether the session is encrypted, or else a word of the error."""
    if expected in ("true", "false"):
        assert psql(url, ENCRYPTED, home) == expected
        assert ask(home, url, ENCRYPTED) == [expected]
    else:
        with pytest.raises(AssertionError, match="psql: error"):
            psql(url, ENCRYPTED, home)
        assert expected in refusal(home, url)


@pytest.mark.parametrize(
    ("host", "keys", "expected"),
    [
        ("127.0.0.1", "", "true"),
        ("127.0.0.1", "sslmode=disable", "false"),
        ("127.0.0.1", "sslmode=prefer", "true"),
        ("127.0.0.1", "sslmode=prefer&channel_binding=require", "true"),
        ("127.0.0.1", "sslmode=disable&channel_binding=require", "channel binding"),
        ("127.0.0.1", "sslmode=require", "true"),
        ("127.0.0.1", "sslmode=require&sslrootcert={}/ca.crt", "true"),
        ("127.0.0.1", "sslmode=require&sslrootcert={}/stranger.crt", "certificate"),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert={}/ca.crt", "true"),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert={}/stranger.crt", "certificate"),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert={}/missing.crt", "missing.crt"),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert={}/ca.crt", "certificate"),
        ("localhost", "sslmode=verify-full&sslrootcert={}/ca.crt", "true"),
        ("localhost", "sslmode=verify-full", "certificate"),
        ("localhost", "sslrootcert=system", "certificate"),
        ("localhost", "sslmode=verify", "sslmode"),
    ],
)
def test_sslmode_means_what_it_does_in_libpq(
    own_postgres, certificates, tmp_path, host, keys, expected
):
    agrees_with_psql(tmp_path, own_postgres.url(APP, host, keys.format(certificates)), expected)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("allow", "false"), ("prefer", "false"), ("require", "TLS"), ("verify-full", "TLS")],
)
def test_a_postgres_without_tls(replica, certificates, tmp_path, mode, expected):
    keys = f"sslmode={mode}&sslrootcert={certificates}/ca.crt"
    agrees_with_psql(tmp_path, replica.url(APP, "localhost", keys), expected)


@pytest.mark.parametrize(
    ("mode", "expected"), [("allow", "false"), ("prefer", "false"), ("require", "rejects")]
)
def test_an_account_that_may_not_use_tls(own_postgres, tmp_path, mode, expected):
    url = own_postgres.url(f"plain_only:{PASSWORD}", keys=f"sslmode={mode}")
    agrees_with_psql(tmp_path, url, expected)


def test_modes_that_check_nothing_take_a_version_1_certificate(
    own_postgres, certificates, tmp_path
):
    with own_postgres.replica(certificates, "server-v1") as server:
        for keys in ("", "sslmode=require", "sslmode=require&channel_binding=require"):
            agrees_with_psql(tmp_path, server.url(APP, keys=keys), "true")


def test_certificates_in_the_home_folder(own_postgres, certificates, tmp_path):
    url = own_postgres.url("by_certificate", "localhost", "sslmode=verify-full")
    agrees_with_psql(tmp_path, url, "certificate")
    for name, source in [
        ("root.crt", "ca.crt"),
        ("postgresql.crt", "client.crt"),
        ("postgresql.key", "client.key"),
    ]:
        private(tmp_path / ".postgresql" / name, (certificates / source).read_text())
    agrees_with_psql(tmp_path, url, "true")


@pytest.mark.parametrize(
    ("ssl", "expected"), [(False, "false"), ("no-verify", "true"), ("prefer", "true")]
)
def test_the_ssl_setting(own_postgres, tmp_path, ssl, expected):
    assert ask(tmp_path, {"url": own_postgres.url(), "ssl": ssl}, ENCRYPTED) == [expected]


@pytest.mark.parametrize("ssl", [True, "require"])
def test_the_ssl_setting_verifies(own_database, certificates, tmp_path, ssl):
    connection = {"url": own_database.url(APP, "localhost"), "ssl": ssl}
    assert "certificate" in refusal(tmp_path, connection)
    assert ask(tmp_path, connection | {"sslrootcert": f"{certificates}/ca.crt"}) == ["1"]


def test_client_certificates(own_database, certificates, tmp_path):
    def url(name):
        keys = f"sslmode=verify-full&sslrootcert={certificates}/ca.crt"
        if name:
            keys += f"&sslcert={certificates}/{name}.crt&sslkey={certificates}/{name}.key"
        return own_database.url("by_certificate", "localhost", keys)

    assert ask(tmp_path, url("client"), "SELECT current_user")[0].startswith("by_certificate")
    for name in (None, "stranger", "server"):
        assert refusal(tmp_path, url(name)).startswith("Connection error")


# TLS on MySQL


@pytest.mark.parametrize(
    ("host", "keys", "encrypted"),
    [
        ("127.0.0.1", "", True),
        ("127.0.0.1", "ssl-mode=DISABLED", False),
        ("127.0.0.1", "ssl-mode=PREFERRED", True),
        ("127.0.0.1", "ssl-mode=REQUIRED", True),
        ("127.0.0.1", "ssl-mode=REQUIRED&ssl-ca={}/ca.crt", True),
        ("127.0.0.1", "ssl-mode=VERIFY_CA&ssl-ca={}/ca.crt", True),
        ("localhost", "ssl-mode=VERIFY_IDENTITY&ssl-ca={}/ca.crt", True),
        ("127.0.0.1", "useSSL=false", False),
        ("127.0.0.1", "useSSL=true&verifyServerCertificate=false", True),
    ],
)
def test_mysql_ssl_modes(own_mysql, certificates, tmp_path, host, keys, encrypted):
    [cipher] = ask(tmp_path, own_mysql.url(APP, host, keys.format(certificates)), CIPHER)
    assert bool(cipher.split("\t")[1]) == encrypted


@pytest.mark.parametrize(
    ("host", "keys", "cause"),
    [
        ("localhost", "ssl-mode=VERIFY_CA", "certificate"),
        ("localhost", "ssl-mode=VERIFY_CA&ssl-ca={}/stranger.crt", "certificate"),
        ("127.0.0.1", "ssl-mode=VERIFY_CA&ssl-ca={}/stranger.crt", "certificate"),
        ("127.0.0.1", "ssl-mode=VERIFY_IDENTITY&ssl-ca={}/ca.crt", "certificate"),
        ("localhost", "ssl-mode=VERIFY_IDENTITY&ssl-ca={}/missing.crt", "missing.crt"),
    ],
)
def test_mysql_refuses_a_server_it_cannot_trust(
    own_mysql, certificates, tmp_path, host, keys, cause
):
    assert cause in refusal(tmp_path, own_mysql.url(APP, host, keys.format(certificates)))


def test_a_mysql_without_tls(own_mysql, tmp_path):
    files = own_mysql.sql("SELECT @@ssl_ca, @@ssl_cert, @@ssl_key").split("\t")
    change = "SET GLOBAL ssl_ca = '{}', GLOBAL ssl_cert = '{}', GLOBAL ssl_key = '{}'; "
    change += "ALTER INSTANCE RELOAD TLS NO ROLLBACK ON ERROR"
    own_mysql.sql(change.format(*["missing"] * 3))
    try:
        assert ask(tmp_path, own_mysql.url(keys="ssl-mode=PREFERRED"), CIPHER) == ["Ssl_cipher\t"]
        for keys in ("ssl-mode=REQUIRED", "ssl-mode=VERIFY_CA", "ssl=true", "requireSSL=true"):
            assert "SSL" in refusal(tmp_path, own_mysql.url(keys=keys)).replace("TLS", "SSL")
    finally:
        own_mysql.sql(change.format(*files))


@pytest.mark.parametrize("keys", ["ssl-mode=DISABLED", "ssl-mode=REQUIRED", "socket={}"])
def test_caching_sha2_password_with_a_cold_and_a_warm_cache(own_mysql, tmp_path, keys):
    set_password(own_mysql, "cached", PASSWORD)
    url = own_mysql.url(f"cached:{PASSWORD}", keys=keys.format(own_mysql.socket))
    for _ in range(2):
        assert ask(tmp_path, url, "SELECT current_user") == ["cached@%"]
    assert "Access denied" in refusal(tmp_path, url.replace(PASSWORD, f"{MARK}-wrong"))


# URLs


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://{app}@/postgres?host={folder}&port={port}",
        "postgresql://{app}@{escaped}:{port}/postgres",
        "postgresql:///postgres?host={folder}&port={port}&user=app&password={password}",
        "postgresql://{app}@{escaped}:{port}/postgres?sslmode=require",
    ],
)
def test_postgres_sockets(own_postgres, tmp_path, url):
    folder = str(own_postgres.folder)
    url = url.format(
        app=APP, password=PASSWORD, folder=folder, escaped=quote(folder, ""), port=own_postgres.port
    )
    sql = "SELECT current_user || coalesce(host(inet_client_addr()), '')"
    assert ask(tmp_path, url, sql) == [psql(url, sql, tmp_path)] == ["app"]


@pytest.mark.parametrize("place", ["localhost:{port}/?socket={path}", "{escaped}/"])
def test_mysql_sockets(own_mysql, closed_port, tmp_path, place):
    path = str(own_mysql.socket)
    url = f"mysql://{APP}@" + place.format(port=closed_port, path=path, escaped=quote(path, ""))
    assert ask(tmp_path, url, "SELECT current_user") == ["app@%"]


@pytest.mark.parametrize("keys", ["sslmode=disable", "sslmode=require"])
def test_ipv6(own_database, tmp_path, keys):
    url = own_database.url(APP, "[::1]", keys)
    sql = "SELECT user()" if url.startswith("mysql") else "SELECT host(inet_client_addr())"
    assert ask(tmp_path, url, sql)[0] in ("::1", "app@::1", "app@localhost")


def test_hosts_are_tried_in_order(own_database, closed_port, tmp_path):
    assert ask(tmp_path, own_database.url(APP, f"127.0.0.1:{closed_port},[::1]")) == ["1"]


@pytest.mark.parametrize(
    ("wanted", "first", "on_replica"),
    [
        ("any", "replica", "true"),
        ("read-write", "replica", "false"),
        ("primary", "replica", "false"),
        ("read-only", "primary", "true"),
        ("standby", "primary", "true"),
        ("prefer-standby", "primary", "true"),
    ],
)
def test_target_session_attrs(own_postgres, replica, tmp_path, wanted, first, on_replica):
    one, two = (replica, own_postgres) if first == "replica" else (own_postgres, replica)
    url = two.url(APP, f"127.0.0.1:{one.port},127.0.0.1", f"target_session_attrs={wanted}")
    sql = "SELECT pg_is_in_recovery()::text"
    assert ask(tmp_path, url, sql) == [psql(url, sql, tmp_path)] == [on_replica]


def test_no_server_of_the_wanted_kind(replica, tmp_path):
    url = replica.url(keys="target_session_attrs=primary")
    assert "target_session_attrs" in refusal(tmp_path, url)


def test_jdbc_urls(own_postgres, own_mysql, tmp_path):
    account = f"user=app&password={PASSWORD}"
    url = f"jdbc:postgresql://127.0.0.1:{own_postgres.port}/postgres?{account}"
    url += "&sslmode=require&ApplicationName=reports&currentSchema=pg_catalog&prepareThreshold=0"
    sql = "SELECT current_user, current_schema, current_setting('application_name')"
    assert ask(tmp_path, url, sql) == ["app\tpg_catalog\treports"]

    own_mysql.sql("CREATE DATABASE `a-b`; GRANT SELECT ON `a-b`.* TO app")
    url = f"jdbc:mysql://127.0.0.1:{own_mysql.port}/a-b?{account}"
    url += "&useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC"
    assert ask(tmp_path, url, "SELECT database()") == ["a-b"]
    assert "unknown key `colour`" in refusal(tmp_path, f"{url}&colour=red")


# Passwords


@pytest.mark.parametrize("tail", ["@:/?#[]", "a?b=c&d", "50% +é漢", "\\'\",;$x"])
def test_reserved_characters_in_a_password(own_database, tmp_path, tail):
    password = MARK + tail
    set_password(own_database, "odd", password)
    for connection in [
        own_database.url(f"odd:{password}"),
        own_database.url(f"odd:{quote(password, '')}"),
        own_database.url("odd", keys=f"password={quote(password, '')}"),
        {"url": own_database.url("odd"), "password_env": "THE_PASSWORD"},
    ]:
        assert ask(tmp_path, connection, env={"THE_PASSWORD": password}) == ["1"]


def test_pgpass(own_postgres, tmp_path):
    set_password(own_postgres, "kept", f"{MARK}:a\\b")
    url, port = own_postgres.url("kept"), own_postgres.port
    assert "password" in refusal(tmp_path, url)
    lines = f"# a comment\n*:1:*:kept:{MARK}-port\n*:*:*:app:{MARK}-user\n"
    lines += f"127.0.0.1:{port}:*:kept:{MARK}\\:a\\\\b\n*:*:*:*:{MARK}-later\n"
    elsewhere = private(tmp_path / "elsewhere", lines)
    assert ask(tmp_path, url, env={"PGPASSFILE": str(elsewhere)}) == ["1"]
    assert ask(tmp_path, f"{url}?passfile={elsewhere}") == ["1"]

    pgpass = private(tmp_path / ".pgpass", lines)
    assert ask(tmp_path, url) == [psql(url, "SELECT 1", tmp_path)]
    assert "authentication failed" in refusal(tmp_path, own_postgres.url(f"kept:{MARK}-own"))
    pgpass.chmod(0o644)
    assert "password" in refusal(tmp_path, url)
    assert "chmod 600" in (tmp_path / "server.log").read_text()


@pytest.mark.parametrize(
    "source",
    [
        {"password_file": "token"},
        {"password_command": "cat token"},
        {"password_command": ["cat", "token"]},
    ],
    ids=["file", "shell", "words"],
)
def test_a_password_is_fetched_for_each_new_connection(own_database, tmp_path, source):
    with connected(tmp_path, {"url": own_database.url("rotated"), **source}) as server:
        for turn in range(2):
            set_password(own_database, "rotated", f"{MARK}/{turn}+%41=")
            (tmp_path / "token").write_text(f"{MARK}/{turn}+%41=\r\nurl: another line\n")
            assert rows(server, "SELECT 1") == ["1"]
            assert MARK not in server.ok("connection_info") + server.ok("connections_list")
            (tmp_path / "token").unlink()
            assert rows(server, "SELECT 2") == ["2"], "an open session needs no password"
            end_sessions(own_database, "rotated")


def test_a_password_command_runs_only_when_needed(own_postgres, tmp_path):
    command = f"echo ran >> runs; cat; echo {PASSWORD}"
    with connected(tmp_path, {"url": own_postgres.url("app"), "password_command": command}) as s:
        s.ok("connections_list")
        assert not (tmp_path / "runs").exists()
        assert [rows(s, "SELECT 1") for _ in range(3)] == [["1"]] * 3
    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"password_env": "UNSET"}, "UNSET"),
        ({"password_file": "missing"}, "missing"),
        ({"password_command": f"echo {MARK}; echo {MARK} >&2; exit 3"}, "exit status: 3"),
        ({"password_command": ["./missing", MARK]}, "password_command"),
        ({"password_command": "true"}, "empty"),
        ({"password_command": f"echo {MARK}-wrong"}, "authentication failed"),
    ],
)
def test_a_password_that_cannot_be_had(own_postgres, tmp_path, source, cause):
    assert cause in refusal(tmp_path, {"url": own_postgres.url("app"), **source})


def test_paths_start_from_the_configuration_file(own_postgres, certificates, tmp_path):
    folder = shutil.copytree(certificates, tmp_path / "settings")
    (folder / "token").write_text(PASSWORD)
    url = own_postgres.url("app", "localhost", "sslmode=verify-full")
    common = f"url = '{url}'\nsslrootcert = 'ca.crt'"
    (folder / "sqldock.toml").write_text(
        f"[connections.file]\n{common}\npassword_file = 'token'\n"
        f"[connections.command]\n{common}\npassword_command = 'cat token'\n"
    )
    with Server(tmp_path, "--config", "settings/sqldock.toml") as server:
        for name in ("file", "command"):
            assert "\napp\n" in server.ok("sql_query", sql="SELECT current_user", connection=name)


# PgBouncer


@contextmanager
def pgbouncer(postgres, size):
    """In transaction mode, which hands its `size` sessions out in turn and never resets them."""
    with owned_folder() as folder:
        port = free_port()
        (folder / "users").write_text(f'"postgres" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {size}\nserver_round_robin = 1\n"
        )
        command = [TOOLS / "pgbouncer/usr/sbin/pgbouncer", "pgbouncer.ini"]
        libraries = debian_libraries("pgbouncer")
        with Daemon(folder, command, lambda: listens(port), LD_LIBRARY_PATH=libraries):
            url = f"postgres://postgres:{PASSWORD}@127.0.0.1:{port}/postgres"
            with ExitStack() as stack:
                for _ in range(size):
                    stack.enter_context(open_transaction(url, folder))
            yield url


@contextmanager
def open_transaction(url, home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([PG / "psql", "-XAtw", url], env=clean_env(home), **pipes) as client:
        print("BEGIN;", file=client.stdin, flush=True)
        assert client.stdout.readline() == "BEGIN\n"
        yield
        client.communicate("COMMIT;\n")


def leftovers(url, home, size):
    """What other clients find in the pooler's sessions."""
    sql = """SELECT name FROM pg_settings WHERE source = 'session'
               AND name NOT IN ('application_name', 'client_encoding')
             UNION ALL SELECT 'lock' FROM pg_locks WHERE locktype = 'advisory'
             UNION ALL SELECT 'prepared' FROM pg_prepared_statements
             UNION ALL SELECT relname FROM pg_class WHERE relpersistence = 't'"""
    return {found for _ in range(size) for found in psql(url, sql, home).split()}


def unattended(url):
    return {"url": url, "access": "admin", "approval": "never"}


def test_pgbouncer_reads_with_more_clients_than_sessions(own_postgres, tmp_path):
    with pgbouncer(own_postgres, 2) as url:

        def client(start):
            with connected(tmp_path, url) as server:
                numbers = range(start, start + 20)
                found = [
                    rows(server, "SELECT $1::int + id FROM items", params=[n]) for n in numbers
                ]
                assert found == [[str(n + 1)] for n in numbers]
                assert "name\ttext" in server.ok("table_describe", table="items")
                assert "truncated" in server.ok("sql_query", sql="SELECT generate_series(1, 9999)")
                assert "division by zero" in server.error("sql_query", sql="SELECT 1 / 0")
                assert rows(server, "SHOW transaction_read_only") == ["on"]

        with ThreadPoolExecutor() as threads:
            list(threads.map(client, (100, 200, 300, 400)))
        assert leftovers(url, tmp_path, 2) == set()


def test_pgbouncer_writes(own_postgres, tmp_path):
    (tmp_path / "more.csv").write_text("id\n4\n5\n")
    with (
        pgbouncer(own_postgres, 2) as url,
        connected(tmp_path, unattended(url), {"DB_FILES_DIR": str(tmp_path)}) as server,
    ):
        insert = "INSERT INTO pooled VALUES ($1)"
        server.ok("sql_execute", sql="CREATE TABLE pooled (id int PRIMARY KEY)")
        server.ok("sql_execute", sql=insert, params=[1])
        server.ok("sql_execute", sql=insert, params=[9], dry_run=True)
        assert "duplicate key" in server.error("sql_execute", sql=insert, params=[1])
        server.ok("sql_batch", sql=insert, params_list=[[2], [3]])
        server.ok("data_import", table="pooled", path="more.csv")
        assert rows(server, "SELECT id FROM pooled ORDER BY id") == list("12345")
        assert leftovers(url, tmp_path, 2) == set()
    assert own_postgres.sql("SELECT sum(id) FROM pooled") == "15"


@pytest.mark.parametrize(
    ("tool", "sql"),
    [
        ("sql_query", "SELECT untidy()"),
        ("sql_execute", "DO $$ BEGIN PERFORM untidy(); CREATE TEMP TABLE t (); END $$"),
        ("sql_execute", "VACUUM items"),
    ],
    ids=["read", "write", "outside a transaction"],
)
def test_pgbouncer_clients_inherit_nothing(own_postgres, tmp_path, tool, sql):
    own_postgres.sql("""
        CREATE OR REPLACE FUNCTION untidy() RETURNS text LANGUAGE sql AS
        $$ SELECT pg_advisory_lock(1); SELECT set_config('work_mem', '77kB', false) $$
    """)
    with pgbouncer(own_postgres, 2) as url, connected(tmp_path, unattended(url)) as server:
        server.ok(tool, sql=sql)
        assert leftovers(url, tmp_path, 2) == set()


def test_pgbouncer_passes_a_time_out_on(own_postgres, tmp_path):
    limit = {"DB_STATEMENT_TIMEOUT_MS": "3000"}
    with pgbouncer(own_postgres, 1) as url, connected(tmp_path, url, limit) as server:
        assert server.error("sql_query", sql="SELECT pg_sleep(600)").startswith("Timed out")
        sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        eventually(lambda: own_postgres.sql(sleepers) == "0")
        assert leftovers(url, tmp_path, 1) == set()
        assert rows(server, "SELECT 1") == ["1"]


# Replicas


def test_a_replica_serves_every_reading_tool(own_postgres, replica, tmp_path):
    own_postgres.sql("CREATE TABLE replayed AS SELECT 'news' AS body, 'x' AS secret")
    eventually(lambda: replica.sql("SELECT to_regclass('replayed')"))
    connection = {"url": replica.url(), "hidden_columns": ["secret"]}
    with connected(tmp_path, connection, {"DB_FILES_DIR": str(tmp_path)}) as server:
        assert rows(server, "SELECT body FROM replayed WHERE body > $1", params=["a"]) == ["news"]
        assert "replayed" in server.ok("tables_list")
        assert "body" in server.ok("table_describe", table="replayed")
        assert "news" in server.ok("table_sample", table="replayed")
        assert "replayed" in server.ok("columns_search", pattern="body")
        assert "Seq Scan" in server.ok("sql_explain", sql="SELECT body FROM replayed")
        assert "postgres" in server.ok("connection_info")
        server.ok("data_export", table="replayed", path="out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["body", "news"]


def test_a_write_to_a_replica_fails_and_reads_go_on(replica, tmp_path):
    with connected(tmp_path, unattended(replica.url())) as server:
        assert "read-only" in server.error(
            "sql_execute", sql="UPDATE items SET id = 2 WHERE id = 1"
        )
        assert rows(server, "SELECT id FROM items") == ["1"]


# SQLite


def writer_of(path, journal):
    writer = sqlite3.connect(path, isolation_level=None)
    writer.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE t AS SELECT 1 AS n")
    return closing(writer)


def test_sqlite_in_wal_mode_is_read_beside_a_writer(tmp_path):
    path = tmp_path / "live.db"
    with writer_of(path, "wal") as writer, connected(tmp_path, str(path)) as server:
        assert rows(server, "SELECT n FROM t") == ["1"]
        writer.executescript("BEGIN EXCLUSIVE; UPDATE t SET n = 2")
        assert rows(server, "SELECT n FROM t") == ["1"]
        writer.execute("COMMIT")
        assert rows(server, "SELECT n FROM t") == ["2"]
        busy, *_ = writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        assert not busy, "an idle session holds no snapshot"


@pytest.mark.parametrize(
    ("journal", "tool", "sql"),
    [
        ("delete", "sql_query", "SELECT n * 10 FROM t"),
        ("delete", "sql_execute", "UPDATE t SET n = n * 10 WHERE n > 0 RETURNING n"),
        ("wal", "sql_execute", "UPDATE t SET n = n * 10 WHERE n > 0 RETURNING n"),
    ],
)
def test_sqlite_waits_for_a_writer(tmp_path, journal, tool, sql):
    path = tmp_path / "locked.db"
    with writer_of(path, journal) as writer, connected(tmp_path, unattended(str(path))) as server:
        assert rows(server, "SELECT n FROM t") == ["1"]
        writer.executescript("BEGIN EXCLUSIVE; UPDATE t SET n = 2")
        call = server.start(tool, sql=sql)
        with pytest.raises(AssertionError, match="no reply in time"):
            server.receive(0.3)
        writer.execute("COMMIT")
        failed, text = server.outcome(call)
        assert not failed and text.splitlines()[1] == "20", text


def test_sqlite_stops_waiting_at_the_time_limit(tmp_path):
    path, limit = tmp_path / "locked.db", {"DB_STATEMENT_TIMEOUT_MS": "3000"}
    with writer_of(path, "delete") as writer, connected(tmp_path, str(path), limit) as server:
        assert rows(server, "SELECT n FROM t") == ["1"]
        writer.execute("BEGIN EXCLUSIVE")
        assert server.error("sql_query", sql="SELECT n FROM t").startswith("Timed out")
        writer.execute("COMMIT")
        assert rows(server, "SELECT n FROM t") == ["1"]


@pytest.fixture(scope="module")
def unprivileged():
    """A command that runs sqldock as a user whom a folder's mode binds."""
    with owned_folder() as folder:
        for file in (SQLDOCK, *Path(SQLDOCK).parent.glob("libsqldock_sqlite.*")):
            shutil.copy(file, folder)
        yield (*AS_OWNER, folder / Path(SQLDOCK).name)


@pytest.mark.parametrize("access", ["read_only", "read_write"])
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_in_a_read_only_folder(unprivileged, journal, access):
    with owned_folder() as home:
        (shelf := home / "shelf").mkdir()
        with writer_of(path := shelf / "kept 100%.db", journal):
            pass
        hand_over(home)
        shelf.chmod(0o555)
        connection = {"url": str(path), "access": access}
        with connected(home, connection, program=unprivileged) as server:
            assert rows(server, "SELECT n FROM t") == ["1"]
            assert "t" in server.ok("tables_list").split()
            if access == "read_write":
                assert "readonly" in server.error("sql_execute", sql="INSERT INTO t VALUES (3)")
            assert os.listdir(shelf) == [path.name]

            shelf.chmod(0o755)
            with closing(sqlite3.connect(path, isolation_level=None)) as writer:
                writer.execute("UPDATE t SET n = 2")
                shelf.chmod(0o555)
                assert rows(server, "SELECT n FROM t") == ["2"]
