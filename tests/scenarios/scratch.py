"""Throw-away databases, watched through the engines' own clients, and a host on HTTP."""

import http.client
import json
import os
import re
import secrets
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

from support import SQLDOCK, TOOLS, clean_env, eventually

SERVERS = ("postgres", "mysql")
ENGINES = ("sqlite", *SERVERS)
TABLES = """
CREATE TABLE counter (id int PRIMARY KEY, n int NOT NULL);
INSERT INTO counter VALUES (1, 0), (2, 0);
CREATE TABLE entries (n int NOT NULL);
CREATE TABLE digits (d int PRIMARY KEY);
INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
"""


def rows(text):
    """The rows of a TSV reply."""
    return text.splitlines()[1:-1]


def digits(count):
    """A FROM list with ten to the power of `count` rows."""
    return ", ".join(f"digits d{index}" for index in range(count))


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


class Database:
    """A context manager that makes `TABLES`. They have no keys that would hide a second run."""

    def __enter__(self):
        self.create()
        self.run(TABLES)
        return self

    def number(self, sql):
        return int(self.run(sql)[0])

    def counter(self):
        return self.number("SELECT n FROM counter WHERE id = 1")

    def entries(self):
        return [int(n) for n in self.run("SELECT n FROM entries ORDER BY n")]


class Sqlite(Database):
    engine = "sqlite"
    # A subquery that takes minutes.
    endless = f"(SELECT count(*) FROM {digits(11)})"

    def __init__(self, folder):
        self.path = folder / "scenario.db"

    def create(self):
        self.path.touch()

    def __exit__(self, *_):
        self.path.unlink()

    def url(self):
        return f"sqlite://{self.path}"

    def run(self, sql):
        with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as connection:
            found = [connection.execute(part).fetchall() for part in sql.split(";")]
        return ["\t".join(map(str, row)) for row in found[-1]]

    def running(self):
        """Only a writer can be seen from outside, by its lock."""
        with closing(sqlite3.connect(self.path, timeout=0, isolation_level=None)) as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                return 1
        return 0


class Served(Database):
    def __init__(self, admin_url=None):
        self.admin = urlsplit(admin_url or os.environ[f"SQLDOCK_TEST_{self.engine.upper()}_URL"])
        self.name, self.port = f"scenario_{secrets.token_hex(6)}", self.admin.port

    def create(self):
        self.run(f"CREATE DATABASE {self.name}", inside=False)

    def url(self, port=None):
        """Without TLS, so that a proxy can find its place in the conversation."""
        place = f"{self.admin.username}@127.0.0.1:{port or self.port}"
        return f"{self.engine}://{place}/{self.name}?sslmode=disable"

    def sessions(self, condition="true"):
        return self.run(f"{self.all_sessions} = '{self.name}' AND {condition}", inside=False)

    def running(self):
        return len(self.sessions(self.is_busy))

    def sleeping(self):
        """How many sessions are inside `endless` or `pause`."""
        return len(self.sessions(self.is_asleep))


class Postgres(Served):
    engine = "postgres"
    endless = "(SELECT count(*) FROM pg_sleep(300))"
    all_sessions = "SELECT pid FROM pg_stat_activity WHERE backend_type ~ 'client' AND datname"
    is_busy, is_asleep = "state <> 'idle'", "wait_event = 'PgSleep'"

    def __exit__(self, *_):
        self.run(f"DROP DATABASE {self.name} WITH (FORCE)", inside=False)

    def pause(self, seconds):
        """A subquery that gives 0 after a while."""
        return f"(SELECT 0 FROM pg_sleep({seconds}))"

    def run(self, sql, inside=True):
        url = self.admin._replace(path=self.name if inside else "postgres", query="sslmode=disable")
        return output_of(TOOLS / "postgres/bin/psql", "-XAtq", "-F\t", "-c", sql, url.geturl())

    def end_sessions(self):
        ending = self.all_sessions.replace("pid", "pg_terminate_backend(pid, 30000)")
        self.run(f"{ending} = '{self.name}'", inside=False)


class Mysql(Served):
    engine = "mysql"
    # One long SLEEP would notice that its client has gone, which real work does not.
    endless = f"(SELECT sum(SLEEP(0.03)) FROM {digits(4)})"
    all_sessions = "SELECT id FROM information_schema.processlist WHERE db"
    is_busy, is_asleep = "command <> 'Sleep'", "state = 'User sleep'"

    def __exit__(self, *_):
        self.end_sessions()
        self.run(f"DROP DATABASE {self.name}", inside=False)

    def pause(self, seconds):
        return f"(SELECT SLEEP({seconds}))"

    def run(self, sql, inside=True):
        client = [TOOLS / "mysql/bin/mysql", "--no-defaults", "-NB", "--ssl-mode=DISABLED"]
        place = ["-h127.0.0.1", f"-P{self.port}", f"-u{self.admin.username}"]
        return output_of(*client, *place, "-e", sql, *[self.name] * inside)

    def end_sessions(self):
        for session in self.sessions():
            try:
                self.run(f"KILL {session}", inside=False)
            except AssertionError as error:
                assert "Unknown thread id" in str(error)


def database(engine, folder):
    return (
        Sqlite(folder) if engine == "sqlite" else {"postgres": Postgres, "mysql": Mysql}[engine]()
    )


class HttpServer:
    """sqldock on HTTP, as a context manager. Its log goes to a file in `home`."""

    def __init__(self, home, *arguments, program=(SQLDOCK,), env=None):
        self.log, self.token = home / "http.log", secrets.token_hex(32)
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*program, *arguments, "--http", "127.0.0.1:0"],
                cwd=home,
                env=clean_env(home, MCP_BEARER_TOKEN=self.token, **(env or {})),
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

    def __enter__(self):
        try:
            found = eventually(lambda: re.search(r":(\d+)/mcp", self.log.read_text()))
        except BaseException:
            self.__exit__()
            raise
        self.port = int(found[1])
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def client(self):
        return HttpClient("127.0.0.1", self.port, self.token)


class HttpClient(http.client.HTTPConnection):
    """Closing it cancels its call. The next call connects again."""

    def __init__(self, host, port, token):
        super().__init__(host, port, timeout=120)
        self.headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": "2025-06-18",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def start(self, tool, /, **arguments):
        params = {"name": tool, "arguments": arguments}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        self.request("POST", "/mcp", json.dumps(body).encode(), self.headers)

    def answer(self):
        response = self.getresponse()
        return response.status, response.read().decode()

    def call(self, tool, /, **arguments):
        """Whether a call failed, and its text."""
        self.start(tool, **arguments)
        status, body = self.answer()
        assert status == 200, body
        result = json.loads(body)["result"]
        return bool(result.get("isError")), result["content"][0]["text"]
