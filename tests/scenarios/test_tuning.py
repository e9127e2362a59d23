"""Trial indexes and the health report, on a Postgres with hypopg and pg_stat_statements."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest
from servers import MARK, PG, Daemon, connected, debian_libraries, owned_folder, psql, rows, run
from support import AS_OWNER, TOOLS, clean_env, eventually, free_port

# conda-forge has no hypopg, so this server is Debian's.
BIN = TOOLS / "hypopg/usr/lib/postgresql/15/bin"
LOOKUP = "SELECT id FROM orders WHERE customer = 7"
TRIAL = "orders(customer)"
HEALTH = {"DB_TOOLS": "native,db_health"}


class TunedPostgres(Daemon):
    def __init__(self, folder):
        self.port, libraries = free_port(), {"LD_LIBRARY_PATH": debian_libraries("hypopg")}
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
        env = clean_env(folder, **libraries)
        run(*AS_OWNER, BIN / "initdb", "-D", "data", *options, cwd=folder, env=env)
        command = [BIN / "postgres", "-D", "data", "-p", self.port, "-k", folder, "-h", "127.0.0.1"]
        command += ["--fsync=off", "--shared_buffers=16MB", "--jit=off", "--autovacuum=off"]
        command += ["--shared_preload_libraries=pg_stat_statements"]
        check = [PG / "pg_isready", "-q", "-h", folder, "-p", str(self.port), "-U", "postgres"]
        super().__init__(
            folder, command, lambda: subprocess.call(check) == 0, signal.SIGQUIT, **libraries
        )

    def url(self, database="postgres", account="postgres"):
        return f"postgres://{account}@127.0.0.1:{self.port}/{database}"

    def sql(self, sql, database="postgres"):
        return psql(self.url(database), sql, self.folder)

    @contextmanager
    def session(self, name, sql):
        """Sends `sql` and stays connected. It gives the session's id."""
        command = [PG / "psql", "-Xqw", f"{self.url()}?application_name={name}"]
        mine = f"FROM pg_stat_activity WHERE application_name = '{name}'"
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, env=clean_env(self.folder), bufsize=0
        ) as client:
            try:
                client.stdin.write(f"{sql};\n".encode())
                yield eventually(lambda: self.sql(f"SELECT pid {mine}"))
            finally:
                client.kill()
                self.sql(f"SELECT pg_terminate_backend(pid, 30000) {mine}")


@pytest.fixture(scope="module")
def postgres():
    """The database `postgres` has both extensions, and `bare` has neither."""
    with owned_folder() as folder, TunedPostgres(folder) as server:
        server.sql(f"""
            CREATE TABLE orders AS SELECT n AS id, n % 2000 AS customer, n % 7 AS "Ship Day",
                '{MARK}' || n AS card FROM generate_series(1, 20000) n;
            CREATE TABLE payments AS SELECT 1 AS id, 5 AS amount;
            CREATE ROLE reader LOGIN IN ROLE pg_read_all_data;
            ANALYZE;
        """)
        server.sql("CREATE DATABASE bare TEMPLATE postgres", "template1")
        server.sql("""
            CREATE SCHEMA "Add Ons";
            CREATE EXTENSION hypopg SCHEMA "Add Ons";
            CREATE EXTENSION pg_stat_statements;
        """)
        yield server


def session_id(server):
    return rows(server, "SELECT pg_backend_pid()")


def assert_no_trial_index(server):
    assert "Seq Scan on orders" in server.ok("sql_explain", sql=LOOKUP)
    assert rows(server, 'SELECT count(*) FROM "Add Ons".hypopg()') == ["0"]


@pytest.mark.parametrize("account", ["postgres", "reader"])
def test_a_plan_uses_the_trial_index_which_is_then_gone(postgres, tmp_path, account):
    with connected(tmp_path, {"url": postgres.url(account=account)}) as server:
        session = session_id(server)
        assert "[full scan]" in server.ok("sql_explain", sql=LOOKUP)
        plan = server.ok("sql_explain", sql=LOOKUP, index=TRIAL)
        assert "btree_orders_customer" in plan
        assert "[full scan]" not in plan
        assert_no_trial_index(server)
        # A new session would have none in any case.
        assert session_id(server) == session
    assert postgres.sql("SELECT count(*) FROM pg_indexes WHERE tablename = 'orders'") == "0"


def test_a_trial_index_goes_with_quoted_columns_parameters_and_json(postgres, tmp_path):
    with connected(tmp_path, {"url": postgres.url(), "max_cost": 1}) as server:
        text = server.ok(
            "sql_explain",
            sql='SELECT customer FROM orders WHERE customer = $1 AND "Ship Day" = $2',
            params=[7, 3],
            index='public.orders(CUSTOMER, "Ship Day")',
            json=True,
        )
    step = json.loads(text)["plan"][0]["Plan"]
    assert step["Index Name"].endswith("btree_orders_customer_Ship Day")


@pytest.mark.parametrize(
    ("sql", "complaint"),
    [
        ("SELECT missing FROM orders", "does not exist"),
        ("SELECT id FROM orders WHERE customer = 1 / 0", "division by zero"),
        ("SELECT id FROM orders WHERE customer = $1", "parameter"),
        ("SELECT id FROM orders WHERE", "syntax"),
    ],
)
def test_the_trial_index_is_gone_after_an_error(postgres, tmp_path, sql, complaint):
    with connected(tmp_path, {"url": postgres.url()}) as server:
        session = session_id(server)
        assert complaint in server.error("sql_explain", sql=sql, index=TRIAL)
        assert_no_trial_index(server)
        assert session_id(server) == session


def test_an_index_that_hypopg_refuses_leaves_the_session_usable(postgres, tmp_path):
    postgres.sql("CREATE TABLE places (spot point)")
    with connected(tmp_path, {"url": postgres.url()}) as server:
        session = session_id(server)
        assert "operator class" in server.error("sql_explain", sql=LOOKUP, index="places(spot)")
        assert_no_trial_index(server)
        assert session_id(server) == session


def test_a_trial_index_is_only_columns_and_only_for_an_unmeasured_read(postgres, tmp_path):
    with connected(tmp_path, {"url": postgres.url(), "access": "read_write"}) as server:
        for arguments, complaint in [
            ({"index": "orders"}, "a table and its columns"),
            ({"index": "orders(custmer)"}, "did you mean `customer`"),
            ({"index": "orders(customer) WHERE (id = 1)"}, "has no column"),
            ({"measure": True}, "cannot be measured"),
            ({"sql": "DELETE FROM orders"}, "are for reads"),
        ]:
            call = {"sql": LOOKUP, "index": TRIAL} | arguments
            assert complaint in server.error("sql_explain", **call)
        assert_no_trial_index(server)


def test_a_trial_index_cannot_name_what_the_data_rules_guard(postgres, tmp_path):
    rules = {"hidden_columns": ["orders.card"], "deny_tables": ["payments"]}
    with connected(tmp_path, {"url": postgres.url(), **rules}) as server:

        def refused(index):
            return server.error("sql_explain", sql=LOOKUP, index=index)

        assert "btree_orders_customer" in server.ok("sql_explain", sql=LOOKUP, index=TRIAL)
        for index in ("orders(card)", 'orders("card")', "orders(customer, CARD)"):
            assert "has no column" in refused(index)
        assert "card" not in refused("orders(carx)")
        assert refused("payments(amount)").startswith("Refused by deny_tables")
        assert "payments" not in refused("paymentz(amount)")


def test_without_hypopg_the_error_says_what_to_install(postgres, tmp_path):
    with connected(tmp_path, {"url": postgres.url("bare")}) as server:
        text = server.error("sql_explain", sql=LOOKUP, index=TRIAL)
        assert "needs the extension hypopg" in text
        assert "CREATE EXTENSION hypopg" in text
        assert "Seq Scan on orders" in server.ok("sql_explain", sql=LOOKUP)


def test_health_shows_slow_statements_without_their_values(postgres, tmp_path):
    postgres.sql("SELECT pg_stat_statements_reset()")
    for _ in range(3):
        postgres.sql(f"SELECT count(*) FROM orders WHERE card = '{MARK}1'")
    # Postgres keeps the text of a utility statement as it was sent.
    postgres.sql(f"ALTER ROLE reader PASSWORD '{MARK}'")
    with connected(tmp_path, {"url": postgres.url()}, HEALTH) as server:
        report = server.ok("db_health", check="slow_statements")
    (line,) = (line for line in report.splitlines() if "FROM orders" in line)
    assert "3 calls" in line
    assert line.endswith("SELECT count(*) FROM orders WHERE card = $1")
    assert MARK not in report

    with connected(tmp_path, {"url": postgres.url(), "hidden_columns": ["card"]}, HEALTH) as server:
        report = server.ok("db_health", check="slow_statements")
    assert " calls, mean " in report
    assert "card" not in report


def test_health_says_what_slow_statements_need_and_checks_the_rest(postgres, tmp_path):
    with connected(tmp_path, {"url": postgres.url("bare")}, HEALTH) as server:
        report = server.ok("db_health")
    assert "not checked; it needs pg_stat_statements" in report
    assert "connections in use" in report


def test_health_names_the_session_that_blocks_another(postgres, tmp_path):
    change = "BEGIN; UPDATE payments SET amount = 6"
    with connected(tmp_path, {"url": postgres.url()}, HEALTH) as server:
        with postgres.session("holder", change) as holder:
            holds = f"""
                SELECT 1 FROM pg_stat_activity
                WHERE pid = {holder} AND backend_xid IS NOT NULL AND state = 'idle in transaction'
            """
            eventually(lambda: postgres.sql(holds))
            with postgres.session("waiter", change) as waiter:
                eventually(lambda: postgres.sql(f"SELECT unnest(pg_blocking_pids({waiter}))"))
                report = server.ok("db_health", check="locks")
                rules = {"url": postgres.url(), "deny_tables": ["payments"]}
                with connected(tmp_path, rules, HEALTH) as guarded:
                    assert "payments" not in guarded.ok("db_health")
        assert f"public.payments\tsession {waiter} waits for ShareLock" in report
        assert f"blocked by session {holder} (idle in transaction" in report
        assert "nothing found" in server.ok("db_health", check="locks")
