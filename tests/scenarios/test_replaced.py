"""sqldock beside the servers that it replaces, call by call.

A call through `Pair.same` must get equal replies. Every intended difference is spelled out.
"""

import json
import os
import secrets
import socket
import sqlite3
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support import SQLDOCK, TOOLS, Server, clean_env, eventually, free_port, run

MODULES = TOOLS / "replaced/node_modules"
EASY_MYSQL = (TOOLS / "node/bin/node", MODULES / "easy-mysql-mcp/build/index.js")
NODE_SQLITE = (TOOLS / "node/bin/node", MODULES / ".bin/node-sqlite-mcp")
PASSWORD = "p@ss:w/rd#?%41 &"
SHOP = """
CREATE TABLE items (id INT PRIMARY KEY AUTO_INCREMENT, name VARCHAR(40) NOT NULL,
  price DECIMAL(8,2) DEFAULT 1.50, KEY by_name (name)) COMMENT 'What is sold';
INSERT INTO items VALUES (1, 'Tee', 2.50), (2, 'Café, "fort"', NULL), (3, 'Milk', 0.99);
CREATE TABLE notes (id INT PRIMARY KEY AUTO_INCREMENT, body VARCHAR(40), stars INT);
CREATE TABLE vault (id INT PRIMARY KEY, code VARCHAR(20));
INSERT INTO vault VALUES (1, 'closed');
CREATE TABLE kinds (day DATE, moment DATETIME, raw VARBINARY(4), doc JSON, big BIGINT, span TIME,
  ratio DOUBLE, part FLOAT, flag BOOLEAN, size ENUM('s', 'm'), born YEAR);
INSERT INTO kinds VALUES ('2026-04-03', '2026-04-03 10:20:30', x'00ff', '{"a": 1}',
  9007199254740993, '10:20:30', 0.1, 1.1, TRUE, 'm', 1999);
CREATE VIEW cheap AS SELECT id, name FROM items WHERE price < 1;
CREATE TRIGGER tidy BEFORE INSERT ON items FOR EACH ROW SET NEW.name = TRIM(NEW.name);
CREATE TRIGGER seal BEFORE INSERT ON vault FOR EACH ROW SET NEW.code = LOWER(NEW.code);
ANALYZE TABLE items, notes, vault, kinds;
"""
READING = {
    "mysql_manual",
    "mysql_query",
    "mysql_export_csv",
    "explain_query",
    "list_tables",
    "list_views",
    "describe_table",
    "describe_index",
    "list_triggers",
    "get_current_privileges",
}
WRITING = READING | {"mysql_execute", "mysql_batch_execute", "mysql_import_csv"}
ADVANCED = WRITING | {"mysql_schema_execute"}
APPROVING = {"mysql_run_approved_command", "mysql_list_pending_approvals", "mysql_cancel_approval"}


def without(fields, *names):
    return {name: value for name, value in fields.items() if name not in names}


def signatures(server):
    """Each tool's arguments, with their types, choices and whether they are required."""
    return {
        tool["name"]: {
            name: (item["type"], item.get("enum"), name in tool["inputSchema"].get("required", []))
            for name, item in tool["inputSchema"].get("properties", {}).items()
        }
        for tool in server.request("tools/list", {})["result"]["tools"]
    }


class Shops:
    """Two equal databases, one for each server, and an account for both."""

    def __init__(self, variable):
        self.address = urlsplit(os.environ[variable])
        self.user = f"scenario_{secrets.token_hex(4)}"
        self.names = [f"{self.user}_ours", f"{self.user}_real"]
        self.client = [
            TOOLS / "mysql/bin/mysql",
            *["--no-defaults", "-Nn", "--default-character-set=utf8mb4"],
            *[f"-h{self.address.hostname}", f"-P{self.address.port}", "-uroot"],
        ]

    def admin(self, sql):
        return subprocess.check_output(self.client, input=sql, text=True).strip()

    @contextmanager
    def locked(self):
        """Makes each read of `vault` wait."""
        tables = ", ".join(f"{name}.vault WRITE" for name in self.names)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(self.client, text=True, **pipes) as holder:
            print(f"LOCK TABLES {tables}; SELECT 1;", file=holder.stdin, flush=True)
            assert holder.stdout.readline() == "1\n"
            yield

    def __enter__(self):
        self.admin(f"CREATE USER {self.user} IDENTIFIED BY '{PASSWORD}'")
        for name in self.names:
            self.admin(
                f"CREATE DATABASE {name} CHARSET utf8mb4; GRANT ALL ON {name}.* TO {self.user};"
                f"USE {name}; {SHOP}"
            )
        return self

    def __exit__(self, *_):
        self.admin("".join(f"DROP DATABASE {name};" for name in self.names))
        self.admin(f"DROP USER {self.user}")

    def variables(self, side=0):
        return {
            "MYSQL_HOST": self.address.hostname,
            "MYSQL_PORT": str(self.address.port),
            "MYSQL_USER": self.user,
            "MYSQL_PASSWORD": PASSWORD,
            "MYSQL_DATABASE": self.names[side],
        }

    def sessions(self, condition="TRUE"):
        """The client's port of each session that sqldock has."""
        found = self.admin(
            "SELECT host FROM information_schema.processlist "
            f"WHERE db = '{self.names[0]}' AND user = '{self.user}' AND {condition}"
        )
        return [int(host.rsplit(":")[-1]) for host in found.split()]


class Pair:
    """sqldock and easy-mysql-mcp with the same variables, each in a folder of its own."""

    def __init__(self, ours, real, homes):
        self.ours, self.real, self.homes = ours, real, homes

    def both(self, tool, /, **arguments):
        return [
            json.loads(server.ok(tool, **arguments).replace("_real", "_ours"))
            for server in (self.ours, self.real)
        ]

    def same(self, tool, /, **arguments):
        ours, real = self.both(tool, **arguments)
        assert ours == real
        return ours

    def refused(self, tool, /, **arguments):
        self.real.error(tool, **arguments)
        return self.ours.error(tool, **arguments)

    def totals(self, tool, /, **arguments):
        """As `same`, for a reply that names a log file."""
        replies = self.both(tool, **arguments)
        assert all(Path(reply.pop("logPath")).is_file() for reply in replies)
        assert replies[0] == replies[1]
        return replies[0]


@contextmanager
def paired(shops, folder, **env):
    homes = [folder / "ours", folder / "real"]
    for home in homes:
        home.mkdir(exist_ok=True)
    env = {"TZ": "UTC", "DB_FILES_DIR": str(homes[0]), **env}
    with (
        Server(homes[0], "--tools", "easy-mysql", env=shops.variables(0) | env) as ours,
        Server(homes[1], program=EASY_MYSQL, env=shops.variables(1) | env) as real,
    ):
        yield Pair(ours, real, homes)


@pytest.fixture(scope="module")
def shops():
    with Shops("SQLDOCK_TEST_MYSQL_URL") as shops:
        yield shops


@pytest.fixture
def start(shops, tmp_path):
    with ExitStack() as stack:
        yield lambda **env: stack.enter_context(paired(shops, tmp_path, **env))


@pytest.fixture
def alone(shops, tmp_path):
    """Starts sqldock only."""
    with ExitStack() as stack:
        yield lambda **env: stack.enter_context(
            Server(tmp_path, "--tools", "easy-mysql", env=shops.variables() | env)
        )


@pytest.fixture(scope="module", params=["MYSQL", "MARIADB"])
def pair(request, tmp_path_factory):
    env = {"MYSQL_MCP_MODE": "advanced", "MYSQL_BATCH_MAX_SIZE": "2", "DB_APPROVAL": "never"}
    with (
        Shops(f"SQLDOCK_TEST_{request.param}_URL") as shops,
        paired(shops, tmp_path_factory.mktemp("pair"), **env) as pair,
    ):
        yield pair


@pytest.fixture
def hook():
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            server.seen.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(server.answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.seen, server.answer = [], {"status": "accept"}
        server.env = {"MYSQL_POLICY_HOOK": f"http://127.0.0.1:{server.server_port}/"}
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


# easy-mysql-mcp: modes


@pytest.mark.parametrize(
    ("env", "names"),
    [
        ({"MYSQL_MCP_MODE": "readonly"}, READING),
        ({"MYSQL_MCP_MODE": "Read-Only"}, READING),
        ({"MYSQL_MCP_MODE": "readwrite"}, WRITING),
        ({"MYSQL_MCP_MODE": "advanced", "MYSQL_READ_ONLY": "false"}, ADVANCED),
        ({"MYSQL_MCP_MODE": "advanced", "MYSQL_READ_ONLY": "TRUE"}, READING),
    ],
)
def test_each_mode_has_the_same_tools_and_arguments(start, env, names):
    pair = start(**env)
    assert signatures(pair.ours) == signatures(pair.real)
    assert set(signatures(pair.ours)) == names
    assert pair.same("mysql_query", sql="SELECT name FROM items WHERE id = 1") == [{"name": "Tee"}]
    for tool in ADVANCED - names:
        assert "not offered" in pair.refused(tool, sql="DELETE FROM items WHERE id = 1")


def test_a_hook_brings_the_number_of_tools_to_seventeen(start, hook):
    pair = start(MYSQL_MCP_MODE="advanced", **hook.env)
    assert signatures(pair.ours) == signatures(pair.real)
    assert set(signatures(pair.ours)) == ADVANCED | APPROVING
    assert len(signatures(pair.ours)) == 17


def test_with_no_mode_only_sqldock_is_read_only(start):
    pair = start(MYSQL_READ_ONLY="false")
    assert (set(signatures(pair.ours)), set(signatures(pair.real))) == (READING, WRITING)


def test_a_mistyped_mode_stops_only_sqldock(shops, tmp_path):
    env = shops.variables() | {"MYSQL_MCP_MODE": "raedonly"}
    with Server(tmp_path, program=EASY_MYSQL, env=env) as real:
        assert set(signatures(real)) == WRITING
    ran = run(tmp_path, "--tools", "easy-mysql", **env)
    assert ran.returncode == 2
    assert "MYSQL_MCP_MODE" in ran.stderr and "did you mean `readonly`" in ran.stderr


# easy-mysql-mcp: reads


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM items ORDER BY id",
        "SELECT count(*), sum(price) AS total, max(id) AS last FROM items;",
        "SELECT * FROM items WHERE id < 0",
        "SELECT span, ratio, part, flag, size, born FROM kinds",
        "WITH few AS (SELECT id FROM items WHERE id < 3) SELECT * FROM few ORDER BY id",
        "SELECT 'a?b' AS text, NULL AS nothing UNION ALL SELECT '\\n', 1",
        "SHOW TABLES",
        "SHOW COLUMNS FROM items",
        "SHOW CREATE TABLE items",
        "DESCRIBE items",
        "EXPLAIN SELECT * FROM items WHERE id = 1",
    ],
)
def test_queries_get_the_same_rows(pair, sql):
    pair.same("mysql_query", sql=sql)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("list_views", {}),
        ("describe_table", {"tables": ["items", "kinds", "cheap"]}),
        ("describe_index", {"table": "items"}),
        ("explain_query", {"sql": "SELECT name FROM items WHERE id = 2"}),
    ],
)
def test_descriptions_are_the_same(pair, tool, arguments):
    assert pair.same(tool, **arguments)


def test_tables_are_listed_alike(pair):
    ours, real = pair.both("list_tables")
    assert ours == sorted(real, key=lambda row: row["TABLE_NAME"])
    assert {"TABLE_NAME": "items", "TABLE_ROWS": 3, "TABLE_COMMENT": "What is sold"} in ours


def test_triggers_are_listed_alike(pair):
    ours, real = pair.both("list_triggers")
    assert [list(row) for row in ours] == [list(row) for row in real]
    assert [without(row, "Created") for row in ours] == [without(row, "Created") for row in real]
    assert [row["Trigger"] for row in ours] == ["tidy", "seal"]


def test_privileges_have_the_same_fields_and_no_hash(pair):
    ours, real = pair.both("get_current_privileges")
    assert list(ours) == list(real) and ours["currentUser"] == real["currentUser"]
    assert {key for row in ours["grants"] for key in row} == set(real["grants"][0])
    lines = [line for row in ours["grants"] for line in row.values()]
    assert any(line.startswith("GRANT ") and "_ours`.* TO `scenario_" in line for line in lines)
    assert "IDENTIFIED" not in str(lines)


def test_the_manual_is_our_own(pair):
    assert all("mysql_query" in server.ok("mysql_manual") for server in (pair.ours, pair.real))
    assert pair.ours.ok("mysql_manual").isascii()


def test_values_that_javascript_would_alter_are_text(pair):
    [ours], [real] = pair.both("mysql_query", sql="SELECT day, moment, raw, doc, big FROM kinds")
    assert {name: (ours[name], real[name]) for name in without(real, "doc")} == {
        "day": ("2026-04-03", "2026-04-03T00:00:00.000Z"),
        "moment": ("2026-04-03 10:20:30", "2026-04-03T10:20:30.000Z"),
        "raw": ("\\x00ff", {"type": "Buffer", "data": [0, 255]}),
        "big": ("9007199254740993", 9007199254740992),
    }
    assert (ours["doc"], real["doc"]) == ('{"a": 1}', {"a": 1})


def test_columns_of_one_name_both_survive(pair):
    replies = pair.both("mysql_query", sql="SELECT 1 AS a, 2 AS a")
    assert replies == [[{"a": 1, "a_2": 2}], [{"a": 2}]]


def test_our_json_is_compact(pair):
    assert pair.ours.ok("mysql_query", sql="SELECT 1 AS a") == '[{"a":1}]'
    assert pair.real.ok("mysql_query", sql="SELECT 1 AS a") == json.dumps([{"a": 1}], indent=2)


def test_budgets_cut_a_result_and_say_so(start):
    pair = start(DB_MAX_ROWS="2", DB_MAX_CELL_CHARS="16")
    ours, real = pair.both("mysql_query", sql="SELECT id FROM items ORDER BY id")
    assert len(real) == 3 and ours[:2] == real[:2]
    assert list(ours[2]) == ["_truncated"] and "max_rows" in str(ours[2])
    ours, real = pair.both("mysql_query", sql="SELECT repeat('x', 20) AS a")
    assert (ours[0], real) == ({"a": "x" * 16 + "…[+4 chars]"}, [{"a": "x" * 20}])


# easy-mysql-mcp: writes


def test_changes_get_the_same_result_header(pair):
    for sql, params in [
        ("INSERT INTO notes (id, body, stars) VALUES (?, ?, ?)", [10, "it's", None]),
        ("INSERT INTO notes (body, stars) VALUES (?, ?)", ["next", True]),
        ("UPDATE notes SET stars = ? WHERE id IN (10, 11)", [1]),
        ("UPDATE notes SET stars = 2 WHERE id < 0", []),
        ("REPLACE INTO notes VALUES (11, 'again', 5)", []),
        ("INSERT INTO notes (id) VALUES (11) ON DUPLICATE KEY UPDATE stars = 4", []),
        ("DELETE FROM notes WHERE id = ?", [10]),
    ]:
        ours, real = pair.both("mysql_execute", sql=sql, params=params)
        assert list(ours) == list(real)
        # The server's status flags tell of the session, which is ours alone.
        assert ours == real | {"serverStatus": 2}, sql
    rows = pair.same("mysql_query", sql="SELECT * FROM notes WHERE id IN (10, 11)")
    assert rows == [{"id": 11, "body": "again", "stars": 4}]


def test_only_an_update_has_an_info_text(pair):
    ours, real = pair.both("mysql_execute", sql="INSERT INTO notes (id) VALUES (20), (21)")
    assert ours == real | {"info": ""} and real["info"].startswith("Records: 2")


@pytest.mark.parametrize("scope", [None, "all", "batch", "each", "none"])
def test_batches_get_the_same_totals_and_leave_the_same_rows(pair, scope):
    option = {"transaction": scope} if scope else {}
    pair.both("mysql_execute", sql="DELETE FROM notes WHERE id >= 100")
    insert, update = (
        "INSERT INTO notes (id) VALUES (?)",
        "UPDATE notes SET stars = ? WHERE id = 100",
    )
    added = pair.totals(
        "mysql_batch_execute", sql=insert, paramsList=[[100], [101], [102]], **option
    )
    assert (added["totalRows"], added["batches"], added["batchSize"]) == (3, 2, 2)
    changed = pair.totals("mysql_batch_execute", sql=update, paramsList=[[1], [1], [2]], **option)
    assert (changed["affectedRows"], changed["changedRows"]) == (3, 2)

    clash = [[200], [201], [202], [100], [203]]
    assert "Duplicate" in pair.refused(
        "mysql_batch_execute", sql=insert, paramsList=clash, **option
    )
    left = pair.same("mysql_query", sql="SELECT id FROM notes WHERE id >= 200 ORDER BY id")
    assert len(left) == {None: 0, "all": 0, "batch": 2}.get(scope, 3)


def test_imports_get_the_same_totals_and_rows(pair):
    for home in pair.homes:
        (home / "new.csv").write_text('\ufeffid, body\r\n50,"a, ""b"""\r\n,\r\n51,\r\n52,é\r\n')
    totals = pair.totals("mysql_import_csv", tableName="notes", filePath="new.csv")
    assert totals["importedRows"] == 3
    rows = pair.same(
        "mysql_query", sql="SELECT body FROM notes WHERE id IN (50, 51, 52) ORDER BY id"
    )
    assert [row["body"] for row in rows] == ['a, "b"', "", "é"]


def test_an_empty_number_is_null_only_in_our_import(pair):
    for home in pair.homes:
        (home / "gap.csv").write_text("id,stars\n60,\n")
    pair.real.error("mysql_import_csv", tableName="notes", filePath="gap.csv")
    pair.ours.ok("mysql_import_csv", tableName="notes", filePath="gap.csv")
    assert pair.ours.ok("mysql_query", sql="SELECT stars FROM notes WHERE id = 60") == (
        '[{"stars":null}]'
    )


def test_exports_differ_in_null_and_in_overwriting(pair):
    arguments = {"tableName": "items", "filePath": "items.csv"}
    assert pair.same("mysql_export_csv", **arguments)["exportedRows"] == 3
    ours, real = ((home / "items.csv").read_text() for home in pair.homes)
    assert "\\N" in ours and ours.replace("\\N", "") == real
    pair.real.ok("mysql_export_csv", **arguments)
    assert "exists" in (refusal := pair.ours.error("mysql_export_csv", **arguments))
    assert "`overwrite`" not in refusal, "this tool has no such argument"


def test_only_our_files_are_confined(pair, tmp_path):
    outside = {"tableName": "vault", "filePath": str(tmp_path / "vault.csv")}
    assert "files_dir" in pair.ours.error("mysql_export_csv", **outside)
    assert not (tmp_path / "vault.csv").exists()
    pair.real.ok("mysql_export_csv", **outside)
    assert "files_dir" in pair.ours.error("mysql_import_csv", **outside)


def test_the_file_tools_name_the_setting_that_they_need(alone):
    ours = alone(MYSQL_MCP_MODE="readwrite")
    for tool in ("mysql_export_csv", "mysql_import_csv"):
        assert "files_dir" in ours.error(tool, tableName="items", filePath="items.csv").lower()


def test_schema_changes_get_the_same_result_header(pair):
    for sql in [
        "CREATE TABLE draft (id INT PRIMARY KEY)",
        "CREATE TABLE twin LIKE draft",
        "ALTER TABLE draft ADD COLUMN body VARCHAR(10)",
        "CREATE INDEX by_body ON draft (body)",
        "CREATE UNIQUE INDEX one_body ON draft (body)",
        "DROP INDEX by_body ON draft",
        "CREATE VIEW drafts AS SELECT id FROM draft",
        "CREATE OR REPLACE VIEW drafts AS SELECT body FROM draft",
        "DROP VIEW drafts",
        "RENAME TABLE draft TO final",
        "DROP TABLE IF EXISTS final, twin",
    ]:
        ours, real = pair.both("mysql_schema_execute", sql=sql)
        assert ours == real | {"info": "", "serverStatus": 2}, sql


def test_both_make_and_drop_triggers(tmp_path):
    # With its binary log on, MySQL lets only a superuser do this.
    env = {"MYSQL_MCP_MODE": "advanced", "DB_APPROVAL": "never"}
    with Shops("SQLDOCK_TEST_MARIADB_URL") as shops, paired(shops, tmp_path, **env) as pair:
        sql = "CREATE TRIGGER rate BEFORE INSERT ON notes FOR EACH ROW SET NEW.stars = 1"
        pair.same("mysql_schema_execute", sql=sql)
        assert [len(rows) for rows in pair.both("list_triggers")] == [3, 3]
        pair.same("mysql_schema_execute", sql="DROP TRIGGER rate")


@pytest.mark.parametrize(
    ("tool", "sql"),
    [
        ("mysql_query", "DELETE FROM items WHERE id = 1"),
        ("mysql_query", "DROP TABLE items"),
        ("mysql_query", "SELECT 1; SELECT 2"),
        ("mysql_query", "SELECT * FROM items FOR UPDATE"),
        ("mysql_query", "SELECT * FROM items LOCK IN SHARE MODE"),
        ("mysql_query", "SELECT id INTO @kept FROM items LIMIT 1"),
        ("mysql_query", "SET @a = 1"),
        ("mysql_query", "USE mysql"),
        ("mysql_query", "CALL tidy()"),
        ("mysql_query", ""),
        ("explain_query", "DELETE FROM items WHERE id = 1"),
        ("explain_query", "SHOW TABLES"),
        ("explain_query", "EXPLAIN SELECT 1"),
        ("explain_query", "SELECT * FROM items FOR UPDATE"),
        ("mysql_execute", "SELECT 1"),
        ("mysql_execute", "SELECT * FROM items FOR UPDATE"),
        ("mysql_execute", "TRUNCATE TABLE notes"),
        ("mysql_execute", "CREATE TABLE more (id INT)"),
        ("mysql_execute", "CALL tidy()"),
        ("mysql_execute", "DELETE FROM notes WHERE id = 1; DELETE FROM notes WHERE id = 2"),
        ("mysql_batch_execute", "SELECT ?"),
        ("mysql_schema_execute", "SELECT 1"),
        ("mysql_schema_execute", "DELETE FROM notes WHERE id = 1"),
        ("mysql_schema_execute", "TRUNCATE TABLE notes"),
        ("mysql_schema_execute", "CREATE TABLE copy AS SELECT * FROM items"),
        ("mysql_schema_execute", "CREATE TABLE copy SELECT * FROM items"),
        ("mysql_schema_execute", "CREATE DATABASE scenario_never"),
        ("mysql_schema_execute", "DROP DATABASE scenario_never"),
        ("mysql_schema_execute", "CREATE USER scenario_never"),
        ("mysql_schema_execute", "CREATE PROCEDURE one() SELECT 1"),
        ("mysql_schema_execute", "DROP PROCEDURE IF EXISTS one"),
        ("mysql_schema_execute", "GRANT SELECT ON items TO scenario_never"),
    ],
)
def test_each_tool_refuses_the_same_statements(pair, tool, sql):
    more = {"paramsList": [[1]]} if "batch" in tool else {}
    assert pair.refused(tool, sql=sql, **more).startswith(("Refused by", "Invalid arguments"))


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("mysql_query", {}),
        ("mysql_query", {"sql": "SELECT nothing FROM items"}),
        ("describe_table", {"tables": ["missing"]}),
        ("describe_index", {"table": "missing"}),
        ("mysql_export_csv", {"tableName": "missing", "filePath": "missing.csv"}),
        ("mysql_import_csv", {"tableName": "notes", "filePath": "missing.csv"}),
        ("mysql_batch_execute", {"sql": "DELETE FROM notes WHERE id = ?", "paramsList": []}),
    ],
)
def test_the_same_mistakes_are_errors(pair, tool, arguments):
    assert pair.refused(tool, **arguments)


def test_only_sqldock_caps_a_change(start):
    pair = start(MYSQL_MCP_MODE="readwrite", DB_MAX_AFFECTED_ROWS="1")
    pair.both("mysql_execute", sql="INSERT INTO notes (id) VALUES (70), (71)")
    sql = "DELETE FROM notes WHERE id IN (70, 71)"
    assert json.loads(pair.real.ok("mysql_execute", sql=sql))["affectedRows"] == 2
    assert "max_affected_rows" in pair.ours.error("mysql_execute", sql=sql)


# easy-mysql-mcp: table rules


@pytest.mark.parametrize(
    "rule",
    [
        {"MYSQL_MCP_DENY_TABLES": " `Vault` , other"},
        {"MYSQL_MCP_ALLOW_TABLES": "ITEMS, notes,kinds,cheap"},
    ],
)
def test_table_rules_close_the_same_table(start, rule):
    pair = start(MYSQL_MCP_MODE="advanced", **rule)
    for tool, arguments in [
        ("mysql_query", {"sql": "SELECT * FROM vault"}),
        ("mysql_query", {"sql": "SELECT id FROM items WHERE id IN (SELECT id FROM vault)"}),
        ("explain_query", {"sql": "SELECT * FROM vault"}),
        ("describe_table", {"tables": ["items", "vault"]}),
        ("describe_index", {"table": "vault"}),
        ("mysql_execute", {"sql": "DELETE FROM vault WHERE id = 1"}),
        ("mysql_export_csv", {"tableName": "vault", "filePath": "vault.csv"}),
        ("mysql_schema_execute", {"sql": "DROP TABLE vault"}),
    ]:
        assert pair.refused(tool, **arguments).startswith("Refused by")
    pair.same("mysql_query", sql="SELECT * FROM items ORDER BY id")
    pair.same("describe_table", tables=["items"])
    pair.same("describe_index", table="items")
    assert all(pair.both("explain_query", sql="SELECT * FROM items WHERE id = 1"))
    pair.same("list_views")
    pair.same("mysql_execute", sql="DELETE FROM notes WHERE id = 0")
    for rows in pair.both("list_tables"):
        assert {row["TABLE_NAME"] for row in rows} == {"items", "notes", "kinds"}

    [ours], [real] = pair.both("list_triggers")
    assert ours == {
        name: real[name] for name in ("Trigger", "Event", "Table", "Statement", "Timing")
    }
    assert "vault" in pair.real.ok("mysql_query", sql="SHOW TABLES")
    assert "vault" not in pair.ours.ok("mysql_query", sql="SHOW TABLES")
    change = "ALTER TABLE kinds COMMENT = 'mixed'"
    pair.real.ok("mysql_schema_execute", sql=change)
    assert pair.ours.error("mysql_schema_execute", sql=change).startswith("Refused by")


# easy-mysql-mcp: the hook and approvals


def test_the_hook_is_told_the_same(start, hook):
    pair = start(MYSQL_MCP_MODE="advanced", **hook.env)
    for home in pair.homes:
        (home / "in.csv").write_text("id\n80\n")
    delete = "DELETE FROM notes WHERE id = ?"
    differing = {}
    for tool, arguments in [
        ("mysql_query", {"sql": "SELECT id FROM items"}),
        ("explain_query", {"sql": "SELECT id FROM items"}),
        ("mysql_execute", {"sql": delete, "params": [0]}),
        ("mysql_batch_execute", {"sql": delete, "paramsList": [[0], [-1]]}),
        ("mysql_schema_execute", {"sql": "ALTER TABLE kinds COMMENT = 'mixed'"}),
        ("mysql_import_csv", {"tableName": "notes", "filePath": "in.csv"}),
        ("mysql_export_csv", {"tableName": "items", "filePath": "out.csv"}),
        ("list_tables", {}),
        ("list_views", {}),
        ("list_triggers", {}),
        ("describe_table", {"tables": ["items", "notes"]}),
        ("describe_index", {"table": "items"}),
        ("get_current_privileges", {}),
    ]:
        hook.seen.clear()
        pair.both(tool, **arguments)
        ours, real = hook.seen
        assert set(ours) == set(real) and set(ours["metadata"]) >= set(real["metadata"])
        assert ours["metadata"]["mode"] == real["metadata"]["mode"]
        assert ours["metadata"]["database"] == real["metadata"]["database"].replace(
            "_real", "_ours"
        )
        # With no values, we send an empty list in place of null.
        real["paramsPreview"] = real["paramsPreview"] or []
        if fields := {name for name in without(real, "metadata") if ours[name] != real[name]}:
            differing[tool] = fields
    assert differing == {
        "mysql_batch_execute": {"paramsPreview"},
        "mysql_import_csv": {"sql", "paramsPreview"},
        "mysql_export_csv": {"sql", "paramsPreview"},
    }


def test_the_hook_refuses_the_same_way(start, hook):
    pair = start(**hook.env)
    hook.answer = {"status": "reject", "message": "not today"}
    assert "not today" in pair.refused("list_tables")
    hook.answer = {"status": "maybe"}
    assert "hook" in pair.refused("list_tables")


def held(pair, tool, **arguments):
    ours, real = pair.both(tool, **arguments)
    assert ours["status"] == "approval_required" and ours["approvalId"].startswith("apv_")
    assert set(ours) == {*real, "instructions"}
    assert ours["summary"] == {"sql": real["summary"]["sql"]}
    varying = ("approvalId", "expiresAt", "instructions", "summary")
    assert without(ours, *varying) == without(real, *varying)
    return ours, real


def test_with_the_client_as_approver_held_commands_go_the_same_way(start, hook):
    hook.answer = {"status": "approval_required", "message": "ask first"}
    pair = start(
        MYSQL_MCP_MODE="readwrite",
        MYSQL_APPROVAL_TTL_SECONDS="7200",
        DB_APPROVER="client",
        **hook.env,
    )
    insert = "INSERT INTO notes (id) VALUES (?)"
    first, second = (held(pair, "mysql_execute", sql=insert, params=[key]) for key in (90, 91))
    ours, real = pair.both("mysql_list_pending_approvals")
    varying = ("approvalId", "createdAt", "expiresAt", "summary")
    assert [set(one) for one in ours] == [set(one) for one in real]
    assert [without(one, *varying) for one in ours] == [without(one, *varying) for one in real]

    replies = []
    for side, (server, listed) in enumerate([(pair.ours, ours), (pair.real, real)]):
        run_id, cancel_id = first[side]["approvalId"], second[side]["approvalId"]
        listed = {one["approvalId"]: one for one in listed}
        made, ends = (datetime.fromisoformat(listed[run_id][name]) for name in varying[1:3])
        assert (ends - made).total_seconds() == pytest.approx(7200, abs=60) and made.tzinfo == UTC
        cancelled = json.loads(server.ok("mysql_cancel_approval", approvalId=cancel_id))
        assert cancelled == {"cancelled": True, "approval": listed[cancel_id]}
        replies.append(json.loads(server.ok("mysql_run_approved_command", approvalId=run_id)))
        for used in (run_id, cancel_id, "apv_unknown"):
            server.error("mysql_run_approved_command", approvalId=used)
    assert replies[0] == replies[1] and replies[0]["affectedRows"] == 1
    assert pair.same("mysql_list_pending_approvals") == []
    assert "mysql_run_approved_command" in first[0]["instructions"]


def test_by_default_only_a_person_approves(start, hook):
    hook.answer = {"status": "approval_required", "message": "ask first"}
    pair = start(**hook.env)
    ours, real = pair.both("mysql_query", sql="SELECT name FROM items WHERE id = 1")
    rows = json.loads(pair.real.ok("mysql_run_approved_command", approvalId=real["approvalId"]))
    assert f"sqldock approvals approve {ours['approvalId']}" in ours["instructions"]
    pair.ours.error("mysql_run_approved_command", approvalId=ours["approvalId"])
    assert run(pair.homes[0], "approvals", "approve", ours["approvalId"]).returncode == 0
    reply = pair.ours.ok("mysql_run_approved_command", approvalId=ours["approvalId"])
    assert json.loads(reply) == rows == [{"name": "Tee"}]


def test_with_no_hook_only_sqldock_holds_a_destructive_command(start):
    pair = start(MYSQL_MCP_MODE="readwrite")
    sql = "UPDATE vault SET code = 'closed'"
    ours, real = pair.both("mysql_execute", sql=sql)
    assert ours["status"] == "approval_required" and real["affectedRows"] == 1
    assert run(pair.homes[0], "approvals", "approve", ours["approvalId"]).returncode == 0
    assert "send the same call again" in ours["instructions"]
    assert json.loads(pair.ours.ok("mysql_execute", sql=sql)) == real | {"serverStatus": 2}
    assert "approval_required" in pair.ours.ok("mysql_execute", sql=sql)


# easy-mysql-mcp: the other variables


@pytest.mark.parametrize("name", ["MYSQL_HOST", "MYSQL_USER", "MYSQL_DATABASE"])
def test_a_missing_variable_is_named(shops, tmp_path, name):
    ran = run(tmp_path, "--tools", "easy-mysql", **without(shops.variables(), name))
    assert ran.returncode == 2 and name in ran.stderr and PASSWORD not in ran.stderr


@pytest.mark.parametrize(
    "name",
    [
        "PORT",
        "CONNECTION_LIMIT",
        "MAX_IDLE",
        "IDLE_TIMEOUT",
        "QUEUE_LIMIT",
        "WAIT_FOR_CONNECTIONS",
        "ENABLE_KEEP_ALIVE",
        "KEEP_ALIVE_INITIAL_DELAY",
        "READ_ONLY",
        "BATCH_MAX_SIZE",
        "POLICY_HOOK",
        "APPROVAL_TTL_SECONDS",
    ],
)
def test_a_bad_value_is_named(shops, tmp_path, name):
    env = shops.variables() | {f"MYSQL_{name}": "ture"}
    ran = run(tmp_path, "call", "list_tables", "--tools", "easy-mysql", **env)
    assert ran.returncode != 0 and f"MYSQL_{name}" in ran.stderr


def test_logs_go_where_the_variable_says(start):
    pair = start(MYSQL_MCP_MODE="readwrite", MYSQL_LOG_PATH="kept")
    replies = pair.both(
        "mysql_batch_execute", sql="DELETE FROM notes WHERE id = ?", paramsList=[[0]]
    )
    assert [Path(reply["logPath"]).parent for reply in replies] == [h / "kept" for h in pair.homes]


@pytest.mark.parametrize(
    ("env", "served"),
    [({"MYSQL_WAIT_FOR_CONNECTIONS": "false"}, 2), ({"MYSQL_QUEUE_LIMIT": "1"}, 3)],
)
def test_the_pool_turns_away_the_same_number_of_calls(shops, start, env, served):
    pair = start(MYSQL_CONNECTION_LIMIT="2", **env)
    for server in (pair.ours, pair.real):
        with shops.locked():
            for _ in range(served + 1):
                server.start("mysql_query", sql="SELECT id FROM vault")
            assert server.receive()["result"]["isError"]
        assert not any(server.receive()["result"].get("isError") for _ in range(served))


@pytest.mark.parametrize(
    ("env", "kept"), [({"MYSQL_MAX_IDLE": "1"}, 1), ({"MYSQL_IDLE_TIMEOUT": "200"}, 0)]
)
def test_idle_sessions_are_closed(shops, alone, env, kept):
    eventually(lambda: not shops.sessions())
    ours = alone(**env)
    with shops.locked():
        for _ in range(3):
            ours.start("mysql_query", sql="SELECT id FROM vault")
        eventually(lambda: len(shops.sessions("state LIKE 'Waiting%'")) == 3)
    assert not any(ours.receive()["result"].get("isError") for _ in range(3))
    eventually(lambda: len(shops.sessions()) == kept)


@pytest.mark.parametrize(
    ("env", "seconds"),
    [
        ({"MYSQL_KEEP_ALIVE_INITIAL_DELAY": "9000000"}, 9000),
        ({"MYSQL_ENABLE_KEEP_ALIVE": "false"}, 0),
    ],
)
def test_keep_alive_reaches_the_socket(shops, alone, env, seconds):
    eventually(lambda: not shops.sessions())
    alone(**env).ok("mysql_query", sql="SELECT 1")
    [port] = shops.sessions()
    ends = [f"0100007F:{number:04X}" for number in (port, shops.address.port)]

    def timer_is_as_set():
        sockets = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        ticks = next((fields[5][3:] for fields in sockets if fields[1:3] == ends), None)
        return ticks and seconds * 0.9 <= int(ticks, 16) / os.sysconf("SC_CLK_TCK") <= seconds

    assert eventually(timer_is_as_set)


# node-sqlite-mcp


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with the allowed folders `open` and `second` in it, and both servers."""
    root = tmp_path_factory.mktemp("files").resolve()
    for name in (
        "open/a b#?%.db",
        "open/shop.db",
        "open/deep/x",
        "second/shop.db",
        "open2/shop.db",
    ):
        (root / name).parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(root / name)) as database:
            database.executescript("""
                CREATE TABLE items (id INTEGER PRIMARY KEY AUTOINCREMENT,
                  name TEXT NOT NULL DEFAULT 'new', price REAL DEFAULT 1.5, extra, sold BOOLEAN);
                INSERT INTO items VALUES (1, 'Café', 2, x'00ff', 1), (2, '', NULL, 7, 0);
                CREATE TABLE "it's odd.x" (a, b, c AS (a + b), PRIMARY KEY (b, a));
                CREATE TABLE Zoo (id);
                CREATE VIEW cheap AS SELECT id, price * 2 AS twice FROM items;
            """)
    (root / "open/empty.db").touch()
    (root / "open/text.db").write_text("These are only words. " * 20)
    (root / "open/inner.db").symlink_to(root / "open/shop.db")
    (root / "open/outer.db").symlink_to(root / "open2/shop.db")
    (root / "open/dangling.db").symlink_to(root / "open2/missing.db")
    (root / "open/away").symlink_to(root / "open2")
    (root / "alias").symlink_to(root / "second")
    allowed = ["--allow-dir", "open", "--allow-dir", root / "alias"]
    with (
        Server(root, "--tools", "sqlite-files", *allowed) as ours,
        Server(root, program=NODE_SQLITE) as real,
    ):
        yield root, ours, real


def test_the_sqlite_tools_have_the_same_arguments(files):
    _, ours, real = files
    assert signatures(ours) == signatures(real)
    assert set(signatures(ours)) == {"list_tables", "describe_table", "query"}


@pytest.mark.parametrize(
    "name",
    [
        "shop.db",
        "a b#?%.db",
        "deep/x",
        "deep/../shop.db",
        "empty.db",
        "inner.db",
        "../alias/shop.db",
    ],
)
def test_files_are_listed_in_the_same_text(files, name):
    root, ours, real = files
    for path in (f"{root}/open/{name}", f"open/{name}"):
        assert ours.ok("list_tables", path=path) == real.ok("list_tables", path=path)


@pytest.mark.parametrize("table", ["items", "ITEMS", "cheap", "it's odd.x", "sqlite_master"])
def test_tables_are_described_in_the_same_text(files, table):
    _, ours, real = files
    arguments = {"path": "open/shop.db", "table": table}
    assert ours.ok("describe_table", **arguments) == real.ok("describe_table", **arguments)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM items",
        "SELECT * FROM items LIMIT 1;",
        "SELECT * FROM items WHERE 0",
        "SELECT NULL",
        "SELECT id, id, 1 + 1 FROM items -- twice",
        "SELECT 9223372036854775807, -9007199254740993, x'', x'DEADbeef'",
        "SELECT 1.0, -0.0, 0.1 + 0.2, 1e21, 1e20, 1e-7, 123456.789e3, 1e999, -1e999",
        "SELECT char(9, 10, 13, 92, 1, 11, 27, 127, 128, 39, 34, 8232, 128512) AS text",
        "SELECT 'a' || char(0) || 'b' AS text, '\\N' AS markup",
        'SELECT 1 AS "two words", 2 AS "é"',
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 200) SELECT i FROM n",
        "VALUES (1, 'a'), (2, 'b')",
        "SELECT sql FROM sqlite_master",
        "SELECT json_object('a', 1), date('2026-04-03')",
        "PRAGMA table_info(items)",
        "PRAGMA user_version",
        "EXPLAIN QUERY PLAN SELECT * FROM items",
    ],
)
def test_queries_get_the_same_text(files, sql):
    _, ours, real = files
    arguments = {"path": "open/shop.db", "sql": sql}
    assert ours.ok("query", **arguments) == real.ok("query", **arguments)


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("list_tables", {"path": "open/missing.db"}, "not found"),
        ("list_tables", {"path": "open/text.db"}, "not a database"),
        ("list_tables", {"path": "open/deep"}, "deep"),
        ("describe_table", {"table": "missing"}, "missing"),
        ("query", {"sql": "SELECT * FROM missing"}, "no such table"),
        ("query", {"sql": "-- nothing"}, "empty"),
        ("query", {"sql": "DELETE FROM items"}, "read_only"),
        ("query", {"sql": "DROP TABLE items"}, "read_only"),
    ],
)
def test_the_same_sqlite_calls_fail(files, tool, arguments, cause):
    root, ours, real = files
    arguments = {"path": "open/shop.db"} | arguments
    assert real.error(tool, **arguments).startswith("Error: ")
    assert (text := ours.error(tool, **arguments)).startswith("Error: ") and cause in text
    assert not (root / "open/missing.db").exists()


def test_where_the_sqlite_text_differs(files):
    _, ours, real = files

    def both(sql):
        return [server.ok("query", path="open/shop.db", sql=sql) for server in (ours, real)]

    assert both('SELECT 1 AS "a\tb"') == ["a\\tb\n1\n\n1 row", "a\tb\n1\n\n1 row"]
    assert both("SELECT CAST(x'ff' AS TEXT) a") == ["a\nx'ff'\n\n1 row", "a\n\ufffd\n\n1 row"]
    cut, whole = both(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 201) SELECT i FROM n"
    )
    assert whole.endswith("\n201\n\n201 rows")
    assert "\n200\n\n200 rows" in cut and "max_rows" in cut.splitlines()[-1]
    two = {"path": "open/shop.db", "sql": "SELECT 1; SELECT 2"}
    assert real.ok("query", **two) == "1\n1\n\n1 row"
    assert "one_statement" in ours.error("query", **two)


def test_files_outside_the_allowed_folders_are_closed(files):
    root, ours, real = files
    there = ["open2/shop.db", "open/../open2/shop.db", "open/outer.db", "open/away/shop.db"]
    for name in there:
        assert "items" in real.ok("list_tables", path=str(root / name))
    refusals = set()
    for name in [*there, "open2/missing.db", "open/away/missing.db", "open/dangling.db"]:
        path = str(root / name)
        refusals.add(ours.error("list_tables", path=path).replace(path, ""))
        refusals.add(ours.error("describe_table", path=path, table="items").replace(path, ""))
        refusals.add(ours.error("query", path=path, sql="SELECT 1").replace(path, ""))
    [refusal] = refusals
    assert refusal.startswith("Error: Refused by allow_dirs")
    for sql in (f"ATTACH '{root}/open2/shop.db' AS other", f"VACUUM INTO '{root}/open2/copy.db'"):
        assert ours.error("query", path="open/shop.db", sql=sql).startswith("Error: Refused by")
    assert not (root / "open2/copy.db").exists()


def test_a_file_that_was_replaced_is_read_afresh(files):
    root, ours, real = files
    for table in ("old", "new"):
        with closing(sqlite3.connect(root / "open/next.db")) as database:
            database.execute(f"CREATE TABLE {table} (id)")
        (root / "open/next.db").replace(path := root / "open/changing.db")
        assert ours.ok("list_tables", path=str(path)) == real.ok("list_tables", path=str(path))


def test_data_rules_hold_for_every_file(files):
    root, arguments = files[0], ["--tools", "sqlite-files", "--allow-dir", "open"]
    rules = {"DB_HIDDEN_COLUMNS": "items.price", "DB_DENY_TABLES": "Zoo", "DB_ACCESS": "admin"}
    with Server(root, *arguments, env=rules) as ours:
        path = "open/shop.db"
        assert "hidden_columns" in ours.error("query", path=path, sql="SELECT price FROM items")
        assert "read_only" in ours.error("query", path=path, sql="DELETE FROM items WHERE id = 1")
        listed = ours.ok("list_tables", path=path)
        assert "items\ttable" in listed and "Zoo" not in listed
        described = ours.ok("describe_table", path=path, table="items")
        assert "name\tTEXT\ttrue\t'new'\tfalse" in described and "price" not in described


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tools", "sqlite-files"], "need --allow-dir"),
        (["--tools", "sqlite-files", "--allow-dir", "missing"], "is no folder"),
        (["--tools", "sqlite-files", "--allow-dir", ""], "--allow-dir"),
        (["--tools", "sqlite-files", "--allow-dir", ".", "shop.db"], "no connection"),
        (["--allow-dir", ".", "shop.db"], "only for --tools sqlite-files"),
    ],
)
def test_allow_dir_is_required_and_checked(tmp_path, arguments, message):
    ran = run(tmp_path, *arguments)
    assert ran.returncode == 2 and message in ran.stderr


# db-mcp


def test_db_mcp_s_json_works_in_all_its_spellings(tmp_path):
    connections = {
        "a": {"type": "pg", "connection_string": "postgresql://127.0.0.1/a", "access": "ddl"},
        "b": {"engine": "mariadb", "url": "mysql://127.0.0.1/b", "ssl": False, "schemas": "b, c"},
        "c": {"engine": "postgresql", "url": "postgres://127.0.0.1/c", "hyperdrive": "HYPERDRIVE"},
        "d": {
            "type": "bq",
            "access": "ro",
            "description": "figures",
            "projectId": "scenario",
            "location": "EU",
            "accessToken": "made-up",
            "defaultDataset": "sales",
            "maxBytesBilled": 1_000_000_000,
            "hiddenColumns": ["email"],
        },
    }
    env = {
        "DB_CONNECTIONS_JSON": json.dumps(connections),
        "DATABASE_URL": "postgres://127.0.0.1/ignored",
        "DB_DEFAULT_CONNECTION": "b",
        "DB_ACCESS": "write",
        "DB_MAX_ROWS": "7",
        "DB_MAX_RESULT_BYTES": "9000",
        "DB_MAX_CELL_CHARS": "99",
        "DB_STATEMENT_TIMEOUT_MS": "8000",
        "DB_POOL_MAX": "2",
        "DB_AUDIT_LOG": "none",
        "DB_RESULT_FORMAT": "json",
        "MCP_TRANSPORT": "stdio",
    }
    ran = run(tmp_path, "call", "connections_list", **env)
    assert ran.stderr == ""
    reply = json.loads(ran.stdout)
    assert {one["name"]: (one["engine"], one["access"]) for one in reply["connections"]} == {
        "a": ("postgres", "admin"),
        "b": ("mysql", "read_write"),
        "c": ("postgres", "read_write"),
        "d": ("bigquery", "read_only"),
    }
    assert (
        without(reply, "connections").items()
        >= {
            "default_connection": "b",
            "max_rows": 7,
            "max_result_bytes": 9000,
            "statement_timeout_ms": 8000,
        }.items()
    )


def test_db_mcp_s_shorthands_carry_their_rules(shops, tmp_path):
    env = {
        "DATABASE_URL": os.environ["SQLDOCK_TEST_POSTGRES_URL"] + "/postgres",
        "DATABASE_SCHEMAS": "public",
        "MYSQL_URL": f"{shops.address.geturl()}/{shops.names[0]}",
        "MYSQL_SCHEMAS": shops.names[0],
        "MYSQL_HIDDEN_COLUMNS": "vault.co*",
        "DB_HIDDEN_COLUMNS": "price",
        "BIGQUERY_PROJECT_ID": "scenario",
        "BIGQUERY_ACCESS_TOKEN": "made-up",
        "BIGQUERY_DATASETS": "sales",
    }
    with Server(tmp_path, env=env) as ours:
        listed = ours.ok("connections_list")
        assert "default postgres" in listed and "bigquery\tbigquery" in listed
        assert ours.ok("schemas_list").splitlines()[1].startswith("public")
        for sql, rule in [
            ("SELECT code FROM vault", "hidden_columns"),
            ("SELECT price FROM items", "hidden_columns"),
            (f"SELECT id FROM {shops.names[1]}.items", "schemas"),
        ]:
            assert rule in ours.error("sql_query", connection="mysql", sql=sql)


@pytest.mark.parametrize(
    ("values", "outcome"),
    [
        ("0 false no off disable", "Ssl_cipher\t\n"),
        ("no-verify allow prefer", "Ssl_cipher\tTLS"),
        ("1 true yes on require verify-full", "certificate"),
    ],
)
def test_ssl_keeps_db_mcp_s_meanings(shops, tmp_path, values, outcome):
    # MySQL makes itself a certificate, which no authority has signed.
    url, query = shops.address.geturl(), ["query", "SHOW SESSION STATUS LIKE 'Ssl_cipher'"]
    for value in values.split():
        as_json = {"true": True, "false": False}.get(value, value)
        for env in (
            {"MYSQL_URL": url, "MYSQL_SSL": value},
            {"DB_CONNECTIONS_JSON": json.dumps({"a": {"url": url, "ssl": as_json}})},
        ):
            ran = run(tmp_path, *query, **env)
            assert outcome in ran.stdout + ran.stderr, value


def test_require_verifies_under_ssl_and_not_under_sslmode(tmp_path):
    url = os.environ["SQLDOCK_TEST_POSTGRES_URL"] + "/postgres"
    query = ["query", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"]
    for env, outcome in [
        ({"DATABASE_URL": url + "?sslmode=require"}, "ssl\ntrue"),
        ({"DATABASE_URL": url, "DATABASE_SSL": "require"}, "certificate"),
        ({"DATABASE_URL": url, "DATABASE_SSL": "prefer"}, "ssl\ntrue"),
        ({"DATABASE_URL": url, "DATABASE_SSL": "off"}, "ssl\nfalse"),
    ]:
        ran = run(tmp_path, *query, **env)
        assert outcome in ran.stdout + ran.stderr, env


@pytest.mark.parametrize(
    "env",
    [
        {"DATABASE_HYPERDRIVE": "HYPERDRIVE"},
        {"MYSQL_HYPERDRIVE": "HYPERDRIVE"},
        {"DB_CONNECTIONS_JSON": '{"a": {"engine": "postgres", "hyperdrive": "HYPERDRIVE"}}'},
        {"DB_CONNECTIONS_JSON": '{"a": {"hyperdrive": "HYPERDRIVE"}}'},
    ],
)
def test_hyperdrive_gets_advice(tmp_path, env):
    ran = run(tmp_path, **env)
    assert ran.returncode == 2 and next(iter(env)) in ran.stderr
    assert "Hyperdrive" in ran.stderr and "the database's own URL" in ran.stderr


def test_db_mcp_s_variables_turn_http_on(tmp_path):
    port, token = free_port(), secrets.token_hex(16)
    env = {"MCP_TRANSPORT": "streamable-http", "PORT": str(port), "MCP_BEARER_TOKEN": token}
    (tmp_path / "a.db").touch()

    def status(**headers):
        headers |= {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        with closing(HTTPConnection("127.0.0.1", port)) as client:
            client.request(
                "POST", "/mcp", '{"jsonrpc":"2.0","id":1,"method":"tools/list"}', headers
            )
            return client.getresponse().status

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [SQLDOCK, "a.db"], cwd=tmp_path, env=clean_env(tmp_path, **env)
    ) as server:
        try:
            eventually(listens)
            assert (status(), status(Authorization=f"Bearer {token}")) == (401, 200)
        finally:
            server.kill()
