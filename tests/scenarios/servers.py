"""Fixtures for servers with their own certificates and accounts. PYTEST_DONT_REWRITE"""

import json
import os
import platform
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support import AS_OWNER, TOOLS, Server, clean_env, eventually, free_port

PG = TOOLS / "postgres/bin"
MYSQL = TOOLS / "mysql/bin"
# Every secret in these tests holds this word, so that one search finds any leak.
MARK = "Zq7secret"
PASSWORD = f"{MARK}-plain"


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, timeout=120, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def hand_over(path):
    """Gives a file or folder to the user that servers run as."""
    if AS_OWNER:
        run("chown", "-R", "nobody:nogroup", path)


@contextmanager
def owned_folder():
    """Unlike pytest's folders, it is open to that user, and short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="sqldock-") as name:
        hand_over(name)
        yield Path(name)


def private(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o600)
    return path


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def debian_libraries(name):
    folders = (TOOLS / name / lib / f"{platform.machine()}-linux-gnu" for lib in ("usr/lib", "lib"))
    return ":".join(map(str, folders))


def descendants(pid):
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rsplit(")", 1)[1].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return children + [later for child in children for later in descendants(child)]


class Daemon:
    """A server's process, as a context manager. It may be stopped and started again."""

    def __init__(self, folder, command, ready, ending=signal.SIGKILL, **variables):
        self.folder, self.ready, self.ending = folder, ready, ending
        self.command, self.env = [*AS_OWNER, *map(str, command)], clean_env(folder, **variables)
        self.log = folder / "daemon.log"

    def start(self):
        hand_over(self.folder)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            eventually(lambda: self.process.poll() is not None or self.ready(), 90)
            assert self.process.poll() is None, self.log.read_text()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        if self.process.poll() is None:
            orphans = descendants(self.process.pid) if self.ending == signal.SIGKILL else []
            self.process.send_signal(self.ending)
            for pid in orphans:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


@contextmanager
def connected(home, connection, env=None, **options):
    """sqldock with one connection. Its log must show no secret, even at the level `debug`."""
    variables = {"DB_CONNECTIONS_JSON": json.dumps({"db": connection}), "SQLDOCK_LOG": "debug"}
    with Server(home, env=variables | (env or {}), **options) as server:
        yield server
    assert MARK not in server.log.read_text()


def rows(server, sql, **arguments):
    return server.ok("sql_query", sql=sql, **arguments).splitlines()[1:-1]


def ask(home, connection, sql="SELECT 1", env=None):
    with connected(home, connection, env) as server:
        return rows(server, sql)


def refusal(home, connection, env=None):
    with connected(home, connection, env) as server:
        text = server.error("sql_query", sql="SELECT 1")
    assert MARK not in text
    return text


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder of NAME.crt and NAME.key. `ca` signs all but `stranger`, and only for localhost."""
    folder = tmp_path_factory.mktemp("certificates")

    def openssl(words):
        run(PG / "openssl", *words.split(), cwd=folder)

    def request(name, subject, words):
        openssl(
            f"req -config /dev/null -newkey rsa:2048 -nodes -subj /CN={subject} "
            f"-keyout {name}.key -out {name}.crt {words}"
        )

    for name in ("ca", "stranger"):
        request(name, name, "-x509 -days 2 -addext basicConstraints=critical,CA:TRUE")
    signed = "-CA ca.crt -CAkey ca.key -days 2"
    leaf = f"-x509 {signed} -addext basicConstraints=CA:FALSE"
    request("server", "localhost", f"{leaf} -addext subjectAltName=DNS:localhost")
    request("client", "by_certificate", leaf)
    # X.509 version 1, which `openssl x509 -req` made until OpenSSL 3.2.
    request("server-v1", "localhost", f"-x509v1 {signed}")
    return folder


class Postgres(Daemon):
    """The role `postgres` is trusted. The others sign in as their names say."""

    RULES = """
        local all postgres trust
        host all,replication postgres all trust
        hostssl all by_certificate all cert
        host all by_certificate all reject
        hostssl all plain_only all reject
        local all all scram-sha-256
        host all all all scram-sha-256
    """

    def __init__(self, folder, certificates=None, certificate="server"):
        self.port = free_port()
        command = [PG / "postgres", "-D", folder / "data", "-p", self.port, "-k", folder]
        command += ["-h", "127.0.0.1,::1", "-c", "fsync=off", "-c", "shared_buffers=16MB"]
        if certificates:
            shutil.copytree(certificates, folder / "tls")
            command += ["--ssl=on", f"--ssl_ca_file={folder}/tls/ca.crt"]
            command += [f"--ssl_cert_file={folder}/tls/{certificate}.crt"]
            command += [f"--ssl_key_file={folder}/tls/{certificate}.key"]
        check = [PG / "pg_isready", "-q", "-h", folder, "-p", str(self.port), "-U", "postgres"]
        super().__init__(folder, command, lambda: subprocess.call(check) == 0, signal.SIGQUIT)

    def url(self, account="postgres", host="127.0.0.1", keys=""):
        return f"postgres://{account}@{host}:{self.port}/postgres{'?' * bool(keys)}{keys}"

    def sql(self, sql):
        return psql(self.url(), sql, self.folder)

    @contextmanager
    def replica(self, *tls):
        with owned_folder() as folder:
            backup = [PG / "pg_basebackup", "-D", "data", "-R", "-c", "fast", "--no-sync"]
            run(*AS_OWNER, *backup, "-d", self.url(), cwd=folder, env=clean_env(folder))
            with Postgres(folder, *tls) as replica:
                yield replica


def psql(url, sql, home):
    return run(PG / "psql", "-XAtqw", "-c", sql, url, env=clean_env(home))


@pytest.fixture(scope="session")
def own_postgres(certificates):
    with owned_folder() as folder:
        options = ["-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync"]
        run(*AS_OWNER, PG / "initdb", "-D", "data", *options, cwd=folder)
        (folder / "data/pg_hba.conf").write_text(Postgres.RULES)
        with Postgres(folder, certificates) as server:
            server.sql(f"""
                CREATE ROLE app LOGIN PASSWORD '{PASSWORD}';
                CREATE ROLE plain_only LOGIN PASSWORD '{PASSWORD}';
                CREATE ROLE by_certificate LOGIN;
                CREATE TABLE items AS SELECT 1 AS id, 'kettle' AS name;
            """)
            yield server


class MySql(Daemon):
    def __init__(self, folder, certificates):
        self.port, self.socket = free_port(), folder / "mysql.sock"
        shutil.copytree(certificates, folder / "tls")
        base = [MYSQL / "mysqld", "--no-defaults", f"--datadir={folder}/data", "--skip-log-bin"]
        base += ["--innodb-buffer-pool-size=32M", "--innodb-redo-log-capacity=8M"]
        base += ["--innodb-flush-method=nosync", "--innodb-doublewrite=OFF"]
        run(*AS_OWNER, *base, "--initialize-insecure", cwd=folder)
        base += [f"--port={self.port}", "--bind-address=127.0.0.1,::1", f"--socket={self.socket}"]
        base += ["--mysqlx=OFF", "--performance-schema=OFF", f"--ssl-ca={folder}/tls/ca.crt"]
        base += [f"--ssl-cert={folder}/tls/server.crt", f"--ssl-key={folder}/tls/server.key"]
        super().__init__(folder, base, lambda: listens(self.port) and self.socket.exists())

    def url(self, account=f"app:{PASSWORD}", host="127.0.0.1", keys=""):
        return f"mysql://{account}@{host}:{self.port}/{'?' * bool(keys)}{keys}"

    def sql(self, sql):
        return run(MYSQL / "mysql", "--no-defaults", "-S", self.socket, "-uroot", "-Ne", sql)


@pytest.fixture(scope="session")
def own_mysql(certificates):
    with owned_folder() as folder, MySql(folder, certificates) as server:
        server.sql(f"""
            CREATE USER app IDENTIFIED WITH caching_sha2_password BY '{PASSWORD}';
            CREATE USER by_certificate REQUIRE SUBJECT '/CN=by_certificate';
        """)
        yield server


@pytest.fixture(params=["own_postgres", "own_mysql"])
def own_database(request):
    return request.getfixturevalue(request.param)


def set_password(database, user, password):
    """Makes the user if need be."""
    if isinstance(database, MySql):
        literal = password.replace("\\", "\\\\").replace("'", "''")
        database.sql(
            f"SET NAMES utf8mb4; CREATE USER IF NOT EXISTS {user}; "
            f"ALTER USER {user} IDENTIFIED BY '{literal}'"
        )
    else:
        database.sql(
            f"DROP ROLE IF EXISTS {user}; CREATE ROLE {user} LOGIN PASSWORD $${password}$$"
        )


def end_sessions(database, user):
    if isinstance(database, MySql):
        find = f"SELECT id FROM information_schema.processlist WHERE user = '{user}'"
        for session in database.sql(find).split():
            database.sql(f"KILL {session}")
        eventually(lambda: not database.sql(find))
    else:
        database.sql(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity "
            f"WHERE application_name = 'sqldock' AND coalesce(usename, '{user}') = '{user}'"
        )
