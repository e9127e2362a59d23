"""The first minute: `init`, `doctor`, help, and what a terminal shows."""

import json
import os
import pty
import re
import secrets
import shlex
import shutil
import socket
import sqlite3
import subprocess
import termios
import tomllib
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
from support import SQLDOCK, TOOLS, Server, clean_env, run

PASSWORD = "Marked p@ss/é#$x%41"
POSTGRES = urlsplit(os.environ["SQLDOCK_TEST_POSTGRES_URL"])
MYSQL = urlsplit(os.environ["SQLDOCK_TEST_MYSQL_URL"])
PEOPLE = """
CREATE TABLE people (id INT PRIMARY KEY, name TEXT, password_hash TEXT, email TEXT, phone TEXT,
  ssn TEXT, email_verified INT, shipping TEXT);
INSERT INTO people VALUES (1, 'Ada', 'h4sh', 'ada@example.test', '555-010-1234', '078-05-1120', 1, 'post');
"""


def sqlite_file(path, script=PEOPLE):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def psql(sql, database="postgres"):
    client = [TOOLS / "postgres/bin/psql", "-Xq", "-vON_ERROR_STOP=1"]
    subprocess.run([*client, f"{POSTGRES.geturl()}/{database}"], input=sql, text=True, check=True)


def mysql(sql):
    client = [TOOLS / "mysql/bin/mysql", "--no-defaults", "--default-character-set=utf8mb4"]
    place = [f"-h{MYSQL.hostname}", f"-P{MYSQL.port}", "-uroot"]
    subprocess.run([*client, *place], input=sql, text=True, check=True)


def url_of(server, name, user=None, password=PASSWORD):
    secret = f":{quote(password, safe='')}" if password else ""
    return f"{server.scheme}://{user or name}{secret}@{server.hostname}:{server.port}/{name}"


@pytest.fixture(scope="module")
def name():
    """A database on each server. Its namesake may read it, and NAME_writer may also delete."""
    name = f"scenario_{secrets.token_hex(4)}"
    users = f"{name}, {name}_writer"
    for user in users.split(", "):
        psql(f"CREATE USER {user} PASSWORD '{PASSWORD}' IN ROLE with_password")
        mysql(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'")
    psql(f"CREATE DATABASE {name}")
    grants = "GRANT SELECT ON {0} TO " + users + "; GRANT DELETE ON {0} TO " + name + "_writer"
    psql(PEOPLE + grants.format("people"), name)
    mysql(f"CREATE DATABASE {name}; USE {name}; {PEOPLE} {grants.format(name + '.*')}")
    yield name
    psql(f"DROP DATABASE {name} WITH (FORCE); DROP USER {users}")
    mysql(f"DROP DATABASE {name}; DROP USER {users}")


@pytest.fixture(params=[POSTGRES, MYSQL], ids=["postgres", "mysql"])
def server(request):
    return request.param


def client_commands(printed):
    """The command line in each client's settings."""
    blocks = dict(block.split(":\n", 1) for block in printed.strip().split("\n\n")[1:])
    texts = {title.split(",")[0]: text for title, text in blocks.items()}

    def only(servers, **fields):
        [entry] = servers.values()
        assert entry.items() >= fields.items()
        return [entry["command"], *entry["args"]] if "args" in entry else entry["command"]

    words = shlex.split(texts["Claude Code"])
    assert words[:3] == ["claude", "mcp", "add"] and words[4] == "--" and len(texts) == 6
    return [
        only(json.loads(texts["Claude Desktop"])["mcpServers"]),
        words[5:],
        only(json.loads(texts["Cursor"])["mcpServers"]),
        only(json.loads(texts["VS Code"])["servers"], type="stdio"),
        only(tomllib.loads(texts["Codex"])["mcp_servers"]),
        only(json.loads(texts["OpenCode"])["mcp"], type="local"),
    ]


@contextmanager
def as_a_client_would(home, printed):
    """Starts the printed command in another folder, with no variable of ours."""
    commands = client_commands(printed)
    assert commands == commands[:1] * 6
    (elsewhere := home / "elsewhere").mkdir()
    with Server(elsewhere, program=commands[0]) as started:
        yield started


# init


@pytest.mark.parametrize("in_query", [False, True])
def test_init_keeps_the_password_apart_and_its_file_works(tmp_path, server, name, in_query):
    in_a_key = f"{url_of(server, name, password=None)}?password={quote(PASSWORD, safe='')}"
    ran = run(tmp_path, "init", in_a_key if in_query else url_of(server, name))
    assert ran.returncode == 0, ran.stderr
    text = (tmp_path / "sqldock.toml").read_text()
    assert "Marked" not in text + ran.stdout + ran.stderr and "\n# " in text
    connection = tomllib.loads(text)["connections"][name]
    kept = Path(connection["password_file"])
    assert kept.read_text() == PASSWORD and kept.stat().st_mode & 0o777 == 0o600
    assert connection["access"] == "read_only"
    assert connection["hidden_columns"] == ["people.password_hash"]
    assert connection["masked_columns"] == [
        "people.email=email",
        "people.phone=last4",
        "people.ssn=redact",
    ]
    assert "1 table" in ran.stdout and "4 columns" in ran.stdout

    with as_a_client_would(tmp_path, ran.stdout) as started:
        rows = started.ok("sql_query", sql="SELECT * FROM people")
        assert "Ada" in rows and "1234" in rows and "post" in rows
        assert not re.search("h4sh|ada@|555|1120", rows)
    checked = run(tmp_path, "doctor", "--config", "sqldock.toml")
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize("file", ["shop.db", 'it\'s "my" shop #1?.sqlite', "магазин.db", "${A}.db"])
def test_init_takes_any_file_name(tmp_path, file):
    (home := tmp_path / "Ada's $things").mkdir()
    sqlite_file(home / file)
    ran = run(home, "init", file, "--output", "my settings.toml")
    assert ran.returncode == 0, ran.stderr
    with as_a_client_would(home, ran.stdout) as started:
        assert "Ada" in started.ok("sql_query", sql="SELECT name FROM people")
        assert "hidden_columns" in started.error(
            "sql_query", sql="SELECT password_hash FROM people"
        )


@pytest.mark.parametrize(
    ("table", "column"),
    [("Order Lines", "Billing EMail"), ("a.b", "api_key"), ("a,b", "ssn"), ("t", "Phone: home")],
)
def test_each_proposed_rule_guards_its_column(tmp_path, table, column):
    script = f"""CREATE TABLE "{table}" (id, "{column}"); INSERT INTO "{table}" VALUES (1, 'Marked@x.test')"""
    assert "1 column " in run(tmp_path, "init", sqlite_file(tmp_path / "a.db", script)).stdout
    ran = run(tmp_path, "query", f'SELECT * FROM "{table}"', "--config", "sqldock.toml")
    assert ran.returncode == 0 and "Marked" not in ran.stdout, ran.stderr


def test_init_takes_an_empty_database_and_its_comments_are_valid_settings(tmp_path):
    (tmp_path / "new.db").touch()
    assert run(tmp_path, "init", "new.db").returncode == 0
    file = tmp_path / "sqldock.toml"
    text, count = re.subn(r"(?m)^# (\w+ = )", r"\1", file.read_text())
    file.write_text(text)
    assert count >= 3 and run(tmp_path, "query", "SELECT 1", "--config", file).returncode == 0


def test_init_never_overwrites(tmp_path, name):
    (tmp_path / "sqldock.toml").write_text("mine")
    ran = run(tmp_path, "init", url_of(POSTGRES, name))
    assert ran.returncode == 2 and "--output" in ran.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("sqldock.toml", "mine")
    ]


@pytest.mark.parametrize("trouble", ["password", "database", "file", "output"])
def test_an_init_that_fails_leaves_no_file(tmp_path, name, trouble):
    arguments = {
        "password": [url_of(POSTGRES, name, password="Marked wrong")],
        "database": [url_of(MYSQL, f"{name}_missing", name)],
        "file": ["missing.db"],
        "output": [url_of(POSTGRES, name), "--output", "missing/sqldock.toml"],
    }
    ran = run(tmp_path, "init", *arguments[trouble])
    assert ran.returncode != 0 and ran.stderr and "Marked" not in ran.stdout + ran.stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


# doctor


def doctor(home, *arguments, **env):
    """The exit status, and the findings that are not ok. Each must say how to mend it."""
    ran = run(home, "doctor", *arguments, **env)
    assert "Marked" not in ran.stdout + ran.stderr
    findings = re.findall(r"(?m)^((?:WARNING|FAILED) .*)\n( +To mend it: \S.*)?", ran.stdout)
    assert all(mend for _, mend in findings), ran.stdout
    return ran.returncode, [" ".join(f"{finding} {mend}".split()) for finding, mend in findings]


def test_doctor_passes_a_sound_setup(tmp_path, name):
    urls = [
        f"a={url_of(POSTGRES, name)}",
        f"b={url_of(MYSQL, name)}",
        sqlite_file(tmp_path / "c.db"),
    ]
    ran = run(tmp_path, "doctor", *urls, DB_HIDDEN_COLUMNS="people.ssn")
    assert ran.returncode == 0 and all(line.startswith("ok ") for line in ran.stdout.splitlines())
    for subject in ["driver sqlite", "settings", "connection a", "connection b", "connection c"]:
        assert subject in ran.stdout


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("max_row = 1", "line 1, `max_row`: unknown key; did you mean `max_rows`?"),
        ("[connections.a]\nurl = 'postgres://me:Marked@localhost", "line 2"),
        ("", "no database is configured"),
        ("[connections.a]\nurl = 'a.db'\n[http]\ntransport = 'http'", "needs a credential"),
        ("[connections.a]\nurl = 'missing.db'", "missing.db"),
        ("[connections.a]\nurl = 'oracle://localhost/a'", "sqldock-oracle"),
        ("access = 'admin'\nstate_url = 'a.db/state.db'\nconnections.a = 'a.db'", "approvals"),
    ],
)
def test_doctor_fails_bad_settings(tmp_path, content, expected):
    sqlite_file(tmp_path / "a.db")
    (tmp_path / "a.toml").write_text(content)
    status, [finding] = doctor(tmp_path, "--config", "a.toml")
    assert status == 2 and finding.startswith("FAILED") and expected in finding


def test_doctor_goes_on_after_a_connection_fails(tmp_path, server, name):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        status, findings = doctor(
            tmp_path,
            f"down={server.scheme}://me:Marked@127.0.0.1:{closed.getsockname()[1]}/a",
            f"wrong={url_of(server, name, password='Marked wrong')}",
            f"untrusted={url_of(server, name)}?sslmode=verify-full",
            f"wide={url_of(server, name, f'{name}_writer')}",
        )
    assert status == 2
    assert [finding.split(":")[0] for finding in findings] == [
        "FAILED connection down",
        "FAILED connection wrong",
        "FAILED connection untrusted",
        "WARNING connection wide",
    ]
    assert "refused" in findings[0] and "password" in findings[1]
    assert "certificate" in findings[2]


def test_doctor_says_how_to_trust_a_certificate(tmp_path, server, name):
    status, [finding] = doctor(tmp_path, f"{url_of(server, name)}?sslmode=verify-full")
    assert status == 2 and "sslrootcert" in finding


@pytest.mark.parametrize(
    "rule", ["hidden_columns", "masked_columns", "deny_tables", "allow_tables"]
)
def test_doctor_warns_of_a_rule_that_matches_nothing(tmp_path, rule):
    file = sqlite_file(tmp_path / "a.db")
    status, [finding] = doctor(tmp_path, file, **{f"DB_{rule.upper()}": "poeple"})
    assert status == 1 and f"`poeple` in {rule} matches nothing" in finding


def test_doctor_warns_of_rights_that_are_not_needed(tmp_path, server, name):
    writer = url_of(server, name, f"{name}_writer")
    status, [finding] = doctor(tmp_path, writer)
    assert status == 1 and "has DELETE, which read_only does not need" in finding
    assert doctor(tmp_path, writer, "--access", "read_write") == (0, [])
    for access in ("read_only", "admin"):
        status, [finding] = doctor(tmp_path, f"{server.geturl()}/{name}", "--access", access)
        assert status == 1 and "SUPER" in finding


@pytest.mark.parametrize(
    ("mode", "weakness"), [("disable", "is not encrypted"), ("require", "is not checked")]
)
def test_doctor_warns_of_weak_tls_beyond_loopback(tmp_path, server, name, mode, weakness):
    url = f"{url_of(server, name)}?sslmode={mode}"
    assert doctor(tmp_path, url) == (0, [])
    # The first host answers. The second is loopback too, in a form that counts as a name.
    status, [finding] = doctor(tmp_path, url.replace(f":{server.port}/", f":{server.port},127.1/"))
    assert status == 1 and weakness in finding and "verify-full" in finding


def test_doctor_warns_of_a_broken_driver(tmp_path):
    (tmp_path / "libsqldock_broken.so").write_text("no library")
    status, [finding] = doctor(tmp_path, sqlite_file(tmp_path / "a.db"), "--plugin-dir", tmp_path)
    assert status == 1 and "libsqldock_broken.so" in finding


def test_doctor_takes_the_other_tool_sets(tmp_path):
    assert doctor(tmp_path, "--tools", "sqlite-files", "--allow-dir", tmp_path) == (0, [])
    status, [finding] = doctor(tmp_path, "--tools", "easy-mysql")
    assert status == 2 and "MYSQL_HOST" in finding


# Help and the terminal


def test_the_examples_in_the_help_run(tmp_path, name):
    shown = run(tmp_path, "--help").stdout.split("Examples:\n")[1]
    examples = [shlex.split(line.strip().split("  ")[0]) for line in shown.splitlines()]
    assert len(examples) >= 5 and "sqldock init " in run(tmp_path, "init", "--help").stdout
    assert run(tmp_path, "demo").returncode == 0
    shutil.copy(tmp_path / ".local/share/sqldock/demo/shop.db", tmp_path)
    for words in examples:
        words = [re.sub("postgres://.*", url_of(POSTGRES, name), word) for word in words]
        arguments = words[words.index("sqldock") + 1 :]
        if "--http" in arguments:
            # It would take a fixed port, so its settings are only checked.
            ran = run(tmp_path, "doctor", *arguments, MCP_BEARER_TOKEN=secrets.token_hex(16))
        else:
            ran = run(tmp_path, *arguments)
        assert ran.returncode == 0, (words, ran.stderr)


@contextmanager
def on_a_terminal(home, *arguments, **env):
    """Yields a function that gives what was shown, up to a pattern or to the end."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    env = clean_env(home, TERM="xterm", DB_AUDIT_LOG="off", **env)
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}

    def read(until="$^x"):
        shown = b""
        # Linux reports the end as an error.
        with suppress(OSError):
            while not re.search(until.encode(), shown) and (more := os.read(ours, 4096)):
                shown += more
        return shown.decode(errors="replace").replace("\r\n", "\n")

    with subprocess.Popen([SQLDOCK, *map(str, arguments)], cwd=home, env=env, **streams) as process:
        os.close(theirs)
        try:
            yield read
        finally:
            process.kill()
            os.close(ours)


def test_a_table_is_aligned_on_a_terminal_and_plain_in_a_pipe(tmp_path):
    sql = "SELECT '東京' AS city, 1 AS n UNION ALL SELECT 'Zürich', 22 UNION ALL SELECT char(27), 3"
    arguments = ["query", sql, sqlite_file(tmp_path / "a.db")]
    with on_a_terminal(tmp_path, *arguments) as read:
        assert read() == "city    n\n東京    1\nZürich  22\n\\u001b  3\n(3 rows)\n"
    assert (
        run(tmp_path, *arguments).stdout == "city\tn\n東京\t1\nZürich\t22\n\\u001b\t3\n(3 rows)\n"
    )
    with on_a_terminal(tmp_path, *arguments, "--format", "json") as read:
        assert json.loads(read())["rows"][0] == ["東京", 1]


def test_a_long_export_counts_its_rows_on_a_terminal(tmp_path):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    call = [
        "call",
        "data_export",
        json.dumps({"sql": f"{endless} WHERE i % 100 = 0", "path": "a.csv"}),
    ]
    file = sqlite_file(tmp_path / "a.db")
    with on_a_terminal(
        tmp_path, *call, file, DB_FILES_DIR=".", DB_MAX_EXPORT_BYTES="9000000"
    ) as read:
        assert re.search(r"\d rows in \d", read(until=r"rows in \d"))


def test_a_long_import_has_a_bar_on_a_terminal_and_none_in_a_pipe(tmp_path, name):
    # Each row takes at least half a millisecond, however fast the machine is.
    psql("CREATE TABLE slow (id INT CHECK (pg_sleep(0.0005) IS NOT NULL))", name)
    try:
        (tmp_path / "a.csv").write_text("id\n" + "1\n" * 1500)
        arguments = json.dumps({"table": "slow", "path": "a.csv", "transaction": "batch"})
        call = [
            "call",
            "data_import",
            arguments,
            f"{POSTGRES.geturl()}/{name}",
            "--access",
            "admin",
        ]
        with on_a_terminal(tmp_path, *call, DB_FILES_DIR=".") as read:
            shown = read()
        assert re.search(r"[█░]+ \d+%, .* left", shown)
        assert "1500" in shown.rsplit("\x1b[2K", 1)[1] and "░" not in shown.rsplit("\x1b[2K", 1)[1]
        piped = run(tmp_path, *call, DB_FILES_DIR=".", DB_AUDIT_LOG="off", TERM="xterm")
        assert "1500" in piped.stdout and piped.stderr == ""
    finally:
        psql("DROP TABLE slow", name)


# Files as Windows saves them


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("ending", ["", "\r\n", "\r\n\r\n"])
def test_files_saved_on_windows_work_together(tmp_path, name, encoding, ending):
    contents = {
        "a.toml": f"# Café\n[connections.a]\nurl = '{url_of(POSTGRES, name, password=None)}'\n"
        "password_file = 'password.txt'\nhidden_columns = [\n  'ssn',\n]",
        "a.env": "DB_MASKED_COLUMNS=name\n# Café\nDB_HIDDEN_COLUMNS='email, phone'",
        "password.txt": PASSWORD,
    }
    mark = "\ufeff" if "16" in encoding else ""
    for file, text in contents.items():
        (tmp_path / file).write_bytes((mark + text.replace("\n", "\r\n") + ending).encode(encoding))
    ran = run(
        tmp_path, "query", "SELECT * FROM people", "--config", "a.toml", "--env-file", "a.env"
    )
    assert ran.stdout.splitlines()[:2] == [
        "id\tname\tpassword_hash\temail_verified\tshipping",
        "1\t***\th4sh\t1\tpost",
    ], ran.stderr


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
@pytest.mark.parametrize("flag", ["--config", "--env-file"])
def test_a_file_in_another_encoding_is_refused_by_name(tmp_path, encoding, flag):
    (tmp_path / "saved").write_bytes("# Café\r\n".encode(encoding))
    ran = run(tmp_path, flag, "saved", "a.db")
    assert ran.returncode == 2 and "saved is not UTF-8" in ran.stderr
