"""Holds the manual's references, its examples and the configuration's schema to the program."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from support import SQLDOCK, Server, clean_env

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "plugin-api/README.md"]
SCHEMA = json.loads((ROOT / "docs/sqldock.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
# It resembles no key or value, so the program answers with all that it knows.
ODD = "zzqqzzqq"

# For each kind of table in the configuration: the texts that `{}` puts a line into, and the
# sections of the manual that list its keys.
TABLES = {
    "top": (["{}"], ["configuration.md#general-keys"]),
    "connection": (
        [
            f'[connections.a]\nurl = "{engine}://localhost/a"\n{{}}'
            for engine in ("postgres", "mysql", "bigquery")
        ],
        ["configuration.md#connections", "configuration.md#driver-options", "bigquery.md#options"],
    ),
    "ssh": (
        ['[connections.a]\nurl = "postgres://localhost/a"\n[connections.a.ssh]\n{}'],
        ["connections.md#ssh-tunnels"],
    ),
    "http": (
        ["[http]\n{}"],
        [
            "hosting.md#settings",
            "hosting.md#the-built-in-oauth-server",
            "hosting.md#your-own-identity-provider",
        ],
    ),
    "role": (["[roles.a]\n{}"], ["hosting.md#roles"]),
    "query": (["[queries.a]\n{}"], ["saved-queries.md#keys-of-a-query"]),
    "param": (["[[queries.a.params]]\n{}"], ["saved-queries.md#keys-of-a-parameter"]),
}


def prose(page):
    return FENCED.sub("", page.read_text())


def sections(page):
    """The text under each heading, by the anchor that GitHub gives it."""
    _, *parts = re.split(r"^#+ (.*)$", prose(page), flags=re.MULTILINE)
    anchors = (re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in parts[::2])
    return dict(zip(anchors, parts[1::2], strict=True))


def first_table(place):
    """The cells of each row of the first table in a section, such as `tools.md#reading`."""
    page, anchor = place.split("#")
    table = re.search(r"(^\|.*\n)+", sections(ROOT / "docs" / page)[anchor], re.MULTILINE)
    return [line.split("|")[1:-1] for line in table[0].splitlines()[2:]]


def names(cell):
    return re.findall(r"`(\w+)`", cell)


def resolved(node):
    """A node of the schema, with what it refers to."""
    target = SCHEMA["$defs"][node["$ref"].split("/")[-1]] if "$ref" in node else {}
    return target | node


def schema_keys(kind):
    node = SCHEMA if kind == "top" else SCHEMA["$defs"][kind]
    parts = [node, *map(resolved, node.get("allOf", []))]
    return {key: resolved(value) for part in parts for key, value in part["properties"].items()}


def complaint(home, text):
    """What the program says of a configuration that it does not take."""
    (home / "sqldock.toml").write_text(text)
    done = subprocess.run(
        [SQLDOCK, "--config", "sqldock.toml"],
        cwd=home,
        env=clean_env(home),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert done.returncode == 2, text
    return done.stderr


def choices(home, text):
    said = complaint(home, text)
    assert "use one of: " in said, said
    return set(said.split("use one of: ")[1].strip().split(", "))


def listed_tools(home, *arguments, **env):
    """Each tool's arguments, and whether they are required."""
    with Server(home, *arguments, env=env) as server:
        tools = server.request("tools/list", {})["result"]["tools"]
    return {
        tool["name"]: {
            name: name in tool["inputSchema"].get("required", [])
            for name in tool["inputSchema"].get("properties", {})
        }
        for tool in tools
    }


def documented_tools(*places):
    return {
        tool: {name: f"**`{name}`**" in arguments for name in names(arguments)}
        for place in places
        for tools, arguments, *_ in first_table(place)
        for tool in names(tools)
    }


def test_the_native_tools_are_those_of_the_manual(tmp_path):
    # Listing tools opens no connection.
    arguments = [f"postgres://reader@/app?host={tmp_path}", "--access", "admin"]
    arguments += ["--tools", "native,db_health"]
    alone = listed_tools(tmp_path, *arguments, DB_FILES_DIR=".")
    assert alone == documented_tools("tools.md#reading", "tools.md#writing-and-files")
    assert choices(tmp_path, f'tools = "{ODD}"\nconnections.a = "a.db"') == alone.keys() | {
        item for row in first_table("tools.md#choosing-tools") for item in row[0].split("`")[1::2]
    }

    several = listed_tools(tmp_path, "other.db", *arguments, DB_FILES_DIR=".")
    assert {name for tool in several for name in several[tool].keys() - alone[tool].keys()} == {
        "connection"
    }


def test_the_tools_of_other_servers_are_those_of_the_manual(tmp_path):
    easy_mysql = listed_tools(
        tmp_path,
        f"mysql://reader@/app?socket={tmp_path}/none",
        "--tools",
        "easy-mysql",
        MYSQL_MCP_MODE="advanced",
        MYSQL_POLICY_HOOK="http://hook.invalid/",
    )
    assert easy_mysql == documented_tools("switching.md#easy-mysql-mcp")
    sqlite_files = listed_tools(tmp_path, "--tools", "sqlite-files", "--allow-dir", tmp_path)
    assert sqlite_files == documented_tools("switching.md#node-sqlite-mcp")


@pytest.mark.parametrize("kind", TABLES)
def test_the_program_the_schema_and_the_manual_have_the_same_keys(tmp_path, kind):
    texts, places = TABLES[kind]
    known = {key for text in texts for key in choices(tmp_path, text.format(f"{ODD} = 1"))}
    assert schema_keys(kind).keys() == known
    assert [key for key, node in schema_keys(kind).items() if not node.get("description")] == []
    rows = [row for place in places for row in first_table(place)]
    assert {key.lower() for row in rows for key in names(row[0])} == known


def test_the_schema_has_the_ranges_and_choices_of_the_program(tmp_path):
    # A driver reads its own options, and only when it connects.
    options = SCHEMA["$defs"]["options"]["properties"]
    for kind, ([text, *_], _) in TABLES.items():
        for key, node in schema_keys(kind).items():
            wrong = text.format(f'{key} = "{ODD}"')
            if "enum" in node and key not in options:
                assert set(node["enum"]) == choices(tmp_path, wrong), key
            if "minimum" in node and key not in options:
                limits = f"from {node['minimum']} to {node.get('maximum', 2**64 - 1)}\n"
                assert limits in complaint(tmp_path, wrong), key


def test_each_example_fits_the_schema():
    Draft202012Validator.check_schema(SCHEMA)
    examples = [
        (page, text)
        for page in PAGES
        for language, text in FENCED.findall(page.read_text())
        # That one is a client's own file.
        if language == "toml" and not text.startswith("[mcp_servers.")
    ]
    assert examples
    examples += [(path, path.read_text()) for path in ROOT.glob("examples/*.toml")]
    faults = [
        f"{page.name}: {error.message}"
        for page, text in examples
        for error in VALIDATOR.iter_errors(tomllib.loads(text))
    ]
    assert faults == []


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("{} = 5", "max_rows", "max_row"),
        ("max_rows = {}", "1", "0"),
        ("connections.a = {}", '"a.db"', "1"),
        ('connections.a.{} = "require"', "sslmode", "sslmod"),
        ('connections.a.ssh = {{ host = "a", {} = "a" }}', "key", "keys"),
        ('masked_columns.users.ssn = "{}"', "last4", "last5"),
        ('roles.a.{} = ["a"]', "deny_tables", "trusted"),
        ('queries.a = {{ sql = "a", {} = "a" }}', "description", "connection"),
    ],
)
def test_the_schema_tells_a_mistake(text, right, wrong):
    assert VALIDATOR.is_valid(tomllib.loads(text.format(right)))
    assert not VALIDATOR.is_valid(tomllib.loads(text.format(wrong)))


def test_each_link_resolves():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)\s]+)\)", prose(page))
        if not re.match(r"\w+:", link)
    ]
    assert links

    def resolves(page, link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in sections(target))

    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\(docs/(.*?)\)", prose(ROOT / "README.md"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))
