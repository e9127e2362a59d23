"""SSH tunnels, through OpenSSH's server."""

import json
import select
import shutil
import socket
import subprocess

import pytest
from servers import (
    MARK,
    PASSWORD,
    Daemon,
    ask,
    connected,
    debian_libraries,
    listens,
    owned_folder,
    private,
    refusal,
    rows,
    run,
)
from support import SQLDOCK, TOOLS, clean_env, eventually, free_port

pytest_plugins = ["servers"]

OPENSSH = TOOLS / "openssh/usr"
LIBRARIES = {"LD_LIBRARY_PATH": debian_libraries("openssh")}
USER = "traveller"
APP = f"app:{PASSWORD}"
KINDS = ("ed25519", "ecdsa", "rsa")
PASSPHRASE = f"{MARK}-phrase"


def openssh(program, *arguments, **variables):
    return run(OPENSSH / "bin" / program, *arguments, env=LIBRARIES | variables)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder of key pairs. The server knows all but `stranger`."""
    folder = tmp_path_factory.mktemp("keys")

    def make(name, kind, passphrase="", *more):
        size = ["-b", "2048"] if kind == "rsa" else []
        openssh("ssh-keygen", "-t", kind, *size, "-N", passphrase, "-f", folder / name, *more)

    for kind in KINDS:
        make(kind, kind)
        make(f"host_{kind}", kind)
    make("pem", "rsa", "", "-m", "PEM")
    make("locked", "ed25519", PASSPHRASE, "-a", "1")
    make("stranger", "ed25519")
    known = ((folder / f"{name}.pub").read_text() for name in (*KINDS, "pem", "locked"))
    (folder / "authorized_keys").write_text("".join(known))
    return folder


class Sshd(Daemon):
    """It only forwards, for one account that exists nowhere but in its own folder."""

    def __init__(self, folder, keys, *settings):
        self.port, self.keys = free_port(), keys
        shutil.copytree(keys, folder / "keys")
        lines = [
            f"ListenAddress 127.0.0.1:{self.port}",
            *(f"HostKey {folder}/keys/host_{kind}" for kind in KINDS),
            f"AuthorizedKeysFile {folder}/keys/authorized_keys",
            "AuthenticationMethods publickey",
            "StrictModes no",
            "PidFile none",
            "MaxSessions 0",
            "LogLevel DEBUG1",
            *settings,
        ]
        (folder / "sshd_config").write_text("\n".join(lines) + "\n")
        owner = folder.stat()
        (folder / "passwd").write_text(f"{USER}:*:{owner.st_uid}:{owner.st_gid}::/:/bin/false\n")
        (folder / "group").write_text(f"{USER}:*:{owner.st_gid}:\n")
        command = ["env", f"LD_PRELOAD={next((TOOLS / 'nss-wrapper').rglob('libnss_wrapper.so'))}"]
        command += [f"NSS_WRAPPER_PASSWD={folder}/passwd", f"NSS_WRAPPER_GROUP={folder}/group"]
        command += [OPENSSH / "sbin/sshd", "-D", "-e", "-f", folder / "sshd_config"]
        super().__init__(folder, command, lambda: listens(self.port), **LIBRARIES)

    def record(self, key="host_ed25519"):
        """A line for known_hosts."""
        kind, data, *_ = (self.keys / f"{key}.pub").read_text().split()
        return f"[127.0.0.1]:{self.port} {kind} {data}\n"

    def to(self, url, key="ed25519", **settings):
        ssh = {"host": "127.0.0.1", "port": self.port, "user": USER, **settings}
        return {"url": url, "ssh": ssh | ({"key": str(self.keys / key)} if key else {})}

    def sign_ins(self):
        return self.log.read_text().count("Accepted publickey")

    def forwards(self):
        return self.log.read_text().count("server_request_direct_tcpip: originator")


@pytest.fixture
def sshd(request, keys, tmp_path):
    """It is on record in `tmp_path`, as a home folder."""
    with owned_folder() as folder, Sshd(folder, keys, *getattr(request, "param", ())) as server:
        private(tmp_path / ".ssh/known_hosts", server.record())
        yield server


@pytest.fixture
def undialled():
    """The URL of a port that nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"postgres://{APP}@127.0.0.1:{listener.getsockname()[1]}/postgres"
        assert not select.select([listener], [], [], 0)[0], "the database was dialled"


def fingerprint(keys, name):
    return openssh("ssh-keygen", "-l", "-f", keys / f"{name}.pub").split()[1]


def test_many_sessions_share_one_sign_in(sshd, own_database, tmp_path):
    with connected(tmp_path, sshd.to(own_database.url(APP))) as server:
        server.ok("connections_list")
        assert sshd.sign_ins() == 0
        calls = {server.start("sql_query", sql=f"SELECT {n} AS n"): n for n in range(20)}
        for reply in (server.receive() for _ in range(20)):
            assert reply["result"]["content"][0]["text"] == f"n\n{calls[reply['id']]}\n(1 row)"
    assert sshd.sign_ins() == 1
    assert sshd.forwards() >= 1


@pytest.mark.parametrize("key", [*KINDS, "pem"])
def test_kinds_of_key(sshd, own_postgres, tmp_path, key):
    assert ask(tmp_path, sshd.to(own_postgres.url(), key)) == ["1"]


def test_the_short_form_finds_the_usual_key(sshd, keys, own_postgres, tmp_path):
    private(tmp_path / ".ssh/id_ed25519", (keys / "stranger").read_text())
    private(tmp_path / ".ssh/id_rsa", (keys / "rsa").read_text())
    connection = {"url": own_postgres.url(), "ssh": f"{USER}@127.0.0.1:{sshd.port}"}
    assert ask(tmp_path, connection) == ["1"]
    assert sshd.forwards() == 1


def test_a_key_with_a_passphrase(sshd, own_postgres, tmp_path):
    url = own_postgres.url()
    by_variable = sshd.to(url, "locked", passphrase_env="PHRASE")
    assert ask(tmp_path, by_variable, env={"PHRASE": PASSPHRASE}) == ["1"]
    private(tmp_path / "phrase", f"{PASSPHRASE}\n")
    assert ask(tmp_path, sshd.to(url, "locked", passphrase_file="phrase")) == ["1"]
    assert "cannot use the key" in refusal(tmp_path, by_variable, {"PHRASE": f"{MARK}-wrong"})
    assert "encrypted" in refusal(tmp_path, sshd.to(url, "locked"))


@pytest.mark.parametrize("key", KINDS)
def test_an_agent(sshd, keys, own_postgres, tmp_path, key):
    with owned_folder() as folder:
        path = folder / "agent"
        command = [OPENSSH / "bin/ssh-agent", "-D", "-a", path]
        with Daemon(folder, command, path.exists, **LIBRARIES):
            connection, env = sshd.to(own_postgres.url(), None), {"SSH_AUTH_SOCK": str(path)}
            openssh("ssh-add", keys / "stranger", **env)
            assert "accepts no key" in refusal(tmp_path, connection, env)
            openssh("ssh-add", keys / key, **env)
            assert ask(tmp_path, connection, env=env) == ["1"]


@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_host_key_may_be_on_record(sshd, own_postgres, tmp_path, kind):
    known = private(tmp_path / "hosts", "# a comment\n\n" + sshd.record(f"host_{kind}"))
    (tmp_path / ".ssh/known_hosts").unlink()
    connection = sshd.to(own_postgres.url(), known_hosts=str(known))
    assert ask(tmp_path, connection) == ["1"]
    openssh("ssh-keygen", "-H", "-f", known)
    assert "127.0.0.1" not in known.read_text()
    assert ask(tmp_path, connection) == ["1"]


def test_a_fingerprint_stands_in_for_known_hosts(sshd, keys, own_postgres, tmp_path):
    (tmp_path / ".ssh/known_hosts").unlink()
    connection = sshd.to(own_postgres.url(), host_key=fingerprint(keys, "host_ed25519"))
    assert ask(tmp_path, connection) == ["1"]


@pytest.mark.parametrize("fault", ["unknown", "changed", "revoked", "other fingerprint"])
def test_a_host_key_that_is_not_right(sshd, keys, undialled, tmp_path, fault):
    records = {
        "unknown": "",
        "changed": sshd.record("stranger"),
        "revoked": f"{sshd.record()}@revoked {sshd.record()}",
    }
    known = private(tmp_path / ".ssh/known_hosts", before := records.get(fault, sshd.record()))
    settings = {} if fault in records else {"host_key": fingerprint(keys, "stranger")}
    text = refusal(tmp_path, sshd.to(undialled, **settings))
    assert f"host key {fingerprint(keys, 'host_ed25519')}" in text
    assert "userauth-request" not in sshd.log.read_text()
    assert known.read_text() == before


def test_a_key_that_is_not_accepted(sshd, undialled, tmp_path):
    assert "accepts no key" in refusal(tmp_path, sshd.to(undialled, "stranger"))
    assert "cannot use the key" in refusal(tmp_path, sshd.to(undialled, "missing"))


def test_an_ssh_server_that_is_down(sshd, undialled, tmp_path):
    sshd.stop()
    assert f"SSH tunnel through 127.0.0.1:{sshd.port}" in refusal(tmp_path, sshd.to(undialled))


@pytest.mark.parametrize("sshd", [["AllowTcpForwarding no"]], indirect=True)
@pytest.mark.parametrize("scheme", ["postgres", "mysql"])
def test_an_ssh_server_that_does_not_forward(sshd, undialled, tmp_path, scheme):
    connection = sshd.to(undialled.replace("postgres", scheme, 1))
    assert "the SSH server did not connect" in refusal(tmp_path, connection)


@pytest.mark.parametrize(
    ("url", "settings"),
    [
        ("{}?host=127.0.0.1", {}),
        ("mysql://app@/db?socket=missing.sock", {}),
        ("sqlite:///missing.db", {}),
        ("{}", {"jump": "elsewhere"}),
        ("{}", {"host": f"{USER}:{MARK}@127.0.0.1"}),
    ],
)
def test_a_tunnel_that_cannot_be_honoured_stops_start_up(sshd, undialled, tmp_path, url, settings):
    connections = json.dumps({"db": sshd.to(url.format(undialled), **settings)})
    done = subprocess.run(
        [SQLDOCK, "query", "SELECT 1"],
        env=clean_env(tmp_path, DB_CONNECTIONS_JSON=connections),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 2, done.stderr
    assert "ssh" in done.stderr and MARK not in done.stderr


def test_it_connects_again(sshd, own_database, tmp_path):
    with connected(tmp_path, sshd.to(own_database.url(APP))) as server:
        assert rows(server, "SELECT 1") == ["1"]
        sshd.stop()
        sshd.start()
        assert rows(server, "SELECT 2") == ["2"]
        sshd.stop()
        assert server.error("sql_query", sql="SELECT 3").startswith("Connection error")
        sshd.start()
        assert rows(server, "SELECT 4") == ["4"]
    assert sshd.sign_ins() == 3


def test_the_certificate_is_checked_against_the_far_host(
    sshd, own_database, certificates, tmp_path
):
    keys = f"sslmode=verify-full&sslrootcert={certificates}/ca.crt"
    assert ask(tmp_path, sshd.to(own_database.url(APP, "localhost", keys))) == ["1"]
    assert "certificate" in refusal(tmp_path, sshd.to(own_database.url(APP, "127.0.0.1", keys)))


def test_passwords_from_a_command_and_from_pgpass(sshd, own_postgres, tmp_path):
    connection = sshd.to(own_postgres.url("app", "localhost"))
    assert ask(tmp_path, connection | {"password_command": f"echo {PASSWORD}"}) == ["1"]
    private(tmp_path / ".pgpass", f"localhost:{own_postgres.port}:postgres:{APP}\n")
    assert ask(tmp_path, connection) == ["1"]


def test_several_hosts(sshd, own_database, tmp_path):
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        url = own_database.url(APP, f"127.0.0.1:{down.getsockname()[1]},[::1]")
        assert ask(tmp_path, sshd.to(url)) == ["1"]
    assert sshd.forwards() == 2


def test_a_result_larger_than_the_ssh_window(sshd, own_postgres, tmp_path):
    sql = "SELECT repeat('x', 999) AS v FROM generate_series(1, 10000)"
    with connected(tmp_path, sshd.to(own_postgres.url()), {"DB_FILES_DIR": str(tmp_path)}) as s:
        assert "truncated" in s.ok("sql_query", sql=f"{sql} ORDER BY 1")
        s.ok("data_export", sql=sql, path="out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["v", *["x" * 999] * 10000]


def test_a_cancel_goes_through_the_tunnel(sshd, own_postgres, tmp_path):
    sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    limit = {"DB_STATEMENT_TIMEOUT_MS": "600000"}
    with connected(tmp_path, sshd.to(own_postgres.url()), limit) as server:
        call = server.start("sql_query", sql="SELECT pg_sleep(600)")
        eventually(lambda: own_postgres.sql(sleepers) == "1")
        server.notify("notifications/cancelled", {"requestId": call})
        eventually(lambda: own_postgres.sql(sleepers) == "0")
        eventually(lambda: sshd.forwards() >= 2)
        assert rows(server, "SELECT 1") == ["1"]
