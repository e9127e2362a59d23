# shellcheck shell=bash
# Installs tools, and starts throw-away database servers on loopback. tests/run, tests/bench/run and .ci/run
# source this file. Whatever it starts is stopped when the sourcing script ends.

tools=${SQLDOCK_TEST_TOOLS:-/var/tmp/sqldock-tools-$EUID}
mkdir -p "$tools" && chmod 755 "$tools"
data=$(mktemp -d) && chmod 777 "$data"
started=()
# No server runs as root.
as_owner=()
((EUID)) || as_owner=(setpriv --reuid=nobody --regid=nogroup --clear-groups)

stop_servers() {
  # Postgres takes its children along on QUIT. Nothing in the data folder is kept, so the rest are killed.
  for entry in "${started[@]}"; do kill "-${entry%:*}" "${entry#*:}" 2>/dev/null || true; done
  wait 2>/dev/null || true
  rm -rf "$data"
}
trap stop_servers EXIT

fail() { echo "${0##*/}: $*" >&2 && exit 1; }

# once NAME COMMAND...: runs the command unless it has succeeded before.
once() {
  [[ -e $tools/$1.done ]] && return
  echo "Installing $1 in $tools" >&2
  "${@:2}"
  touch "$tools/$1.done"
}

from_conda() {
  local installer
  installer=$(command -v micromamba || command -v mamba || command -v conda) ||
    fail "this needs micromamba (or mamba or conda) to install ${*:2}"
  rm -rf "${tools:?}/$1"
  "$installer" create -y -q -p "$tools/$1" --override-channels -c conda-forge "${@:2}" >&2
}

# from_debian NAME PACKAGE...: unpacks the packages, and those they need that the machine lacks, without
# installing them.
from_debian() {
  command -v apt-get >/dev/null || fail "this needs Debian's apt-get to fetch ${*:2}"
  ((EUID)) || apt-get update -qq
  local debs=$data/debs-$1 lacking package
  mapfile -t lacking < <(apt-get install -s --no-install-recommends "${@:2}" | awk '/^Inst/ {print $2}')
  mkdir -p "$debs" && chmod 777 "$debs"
  (cd "$debs" && apt-get download -qq "${@:2}" "${lacking[@]}")
  for package in "$debs"/*.deb; do dpkg-deb -x "$package" "$tools/$1"; done
}

use_postgres() { once postgres from_conda postgres postgresql=18 openssl; }

use_mysql() { once mysql from_conda mysql mysql-server=9 mysql-client=9; }

# The programs that tests/scenarios starts for itself.
use_scenario_servers() {
  use_postgres
  use_mysql
  once pgbouncer from_debian pgbouncer pgbouncer
  once openssh from_debian openssh openssh-server openssh-client
  once nss-wrapper from_debian nss-wrapper libnss-wrapper
  once hypopg from_debian hypopg postgresql-15 postgresql-15-hypopg
}

use_node() {
  once node from_conda node nodejs=24
  PATH=$tools/node/bin:$PATH
}

# Chromium needs too many of the system's libraries to be unpacked beside the other tools.
use_chromium() {
  command -v chromium >/dev/null && return
  ((EUID == 0)) || fail "this needs chromium on the PATH; on Debian: sudo apt-get install chromium"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium >/dev/null
}

use_python() {
  once python from_conda python python=3.12 pip shellcheck
  once python-packages-3 "$tools/python/bin/pip" install -q --root-user-action=ignore \
    mcp==2.4.1 playwright pytest ruff mypy
  PATH=$tools/python/bin:$PATH
}

free_port() {
  local port
  for port in $(shuf -i 20000-32000 -n 50); do
    (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null || { echo "$port" && return; }
  done
  fail "found no free port"
}

# launch NAME SIGNAL COMMAND...
launch() {
  (cd "$data" && exec "${as_owner[@]}" "${@:3}") </dev/null >>"$data/$1.log" 2>&1 &
  started+=("$2:$!")
}

# await NAME COMMAND...: waits up to a minute for the command to succeed.
await() {
  for _ in {1..300}; do
    "${@:2}" >/dev/null 2>&1 && return
    sleep 0.2
  done
  fail "$1 did not start: $(tail -n 20 "$data/$1.log")"
}

prepare() { (cd "$data" && "${as_owner[@]}" "${@:2}") >"$data/$1.log" 2>&1 || fail "$(cat "$data/$1.log")"; }

# It offers TLS with a certificate for localhost, and members of `with_password` sign in by SCRAM.
start_postgres() {
  use_postgres
  local bin=$tools/postgres/bin
  PG_PORT=$(free_port)
  prepare postgres "$bin/initdb" -D pg -U postgres -A trust -E UTF8 --locale=C.UTF-8 --no-sync
  prepare postgres "$bin/openssl" req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost -keyout pg/server.key -out pg/server.crt
  sed -i '1i host all +with_password all scram-sha-256' "$data/pg/pg_hba.conf"
  launch postgres QUIT "$bin/postgres" -D pg -p "$PG_PORT" -h 127.0.0.1 -k "$data" -c timezone=UTC \
    -c fsync=off -c shared_buffers=512MB -c max_connections=200 -c ssl="${1:-on}"
  await postgres "$bin/psql" -X -h 127.0.0.1 -p "$PG_PORT" -U postgres -c 'CREATE ROLE with_password'
  export SQLDOCK_TEST_POSTGRES_URL=postgres://postgres@127.0.0.1:$PG_PORT
}

mysql_options() {
  printf '%s\n' --port="$2" --bind-address=127.0.0.1 --socket="$data/$1.sock" --pid-file="$data/$1.pid" \
    --skip-log-bin --secure-file-priv= --default-time-zone=+00:00 --innodb-flush-log-at-trx-commit=0 \
    --innodb-buffer-pool-size=1G --local-infile=1
}

start_mysql() {
  use_mysql
  local server=("$tools/mysql/bin/mysqld" --no-defaults --datadir="$data/mysql") options
  MYSQL_PORT=$(free_port)
  mapfile -t options < <(mysql_options mysql "$MYSQL_PORT")
  prepare mysql "${server[@]}" --initialize-insecure
  launch mysql KILL "${server[@]}" "${options[@]}" --mysqlx=OFF
  await mysql "$tools/mysql/bin/mysql" --no-defaults -h 127.0.0.1 -P "$MYSQL_PORT" -u root -e 'DO 1'
  export SQLDOCK_TEST_MYSQL_URL=mysql://root@127.0.0.1:$MYSQL_PORT
}

start_mariadb() {
  once mariadb from_debian mariadb mariadb-server-core mariadb-client-core
  local usr=$tools/mariadb/usr port options
  local run=(env "LD_LIBRARY_PATH=$usr/lib/$(uname -m)-linux-gnu:$usr/../lib/$(uname -m)-linux-gnu")
  local place=(--no-defaults --basedir="$usr" --datadir="$data/mariadb")
  port=$(free_port)
  mapfile -t options < <(mysql_options mariadb "$port")
  prepare mariadb "${run[@]}" "$usr/bin/mariadb-install-db" "${place[@]}" --skip-test-db --force \
    --auth-root-authentication-method=normal
  launch mariadb KILL "${run[@]}" "$usr/sbin/mariadbd" "${place[@]}" "${options[@]}" --character-set-server=utf8mb4
  await mariadb "${run[@]}" "$usr/bin/mariadb" --no-defaults -h 127.0.0.1 -P "$port" -u root -e 'DO 1'
  export SQLDOCK_TEST_MARIADB_URL=mysql://root@127.0.0.1:$port
}

# DuckDB would download its extensions at start-up, so they are put where it looks for them.
install_bigquery() {
  from_conda bigquery python=3.13 pip
  "$tools/bigquery/bin/pip" install -q --root-user-action=ignore local-bigquery==0.3.2 sqlglot==30.41.0 \
    duckdb{,-extension-{ducklake,spatial,icu}}==1.5.5
  local extensions=$tools/bigquery/home/.duckdb/extensions/v1.5.5
  extensions+=/$("$tools/bigquery/bin/python" -c 'import duckdb; print(duckdb.sql("PRAGMA platform").fetchone()[0])')
  mkdir -p "$extensions"
  find "$tools/bigquery/lib" -name '*.duckdb_extension' -exec cp {} "$extensions" \;
}

start_bigquery() {
  once bigquery install_bigquery
  local port
  port=$(free_port)
  launch bigquery KILL env -i HOME="$tools/bigquery/home" "$tools/bigquery/bin/local-bigquery" --host 127.0.0.1 \
    --port "$port" --grpc-port 0 --project test-project --data-dir "$data/bigquery"
  export SQLDOCK_TEST_BIGQUERY_URL=http://127.0.0.1:$port
  await bigquery "$tools/bigquery/bin/python" -c 'import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])' \
    "$SQLDOCK_TEST_BIGQUERY_URL/bigquery/v2/projects/test-project/datasets"
}

# Builds the DuckDB driver, which is a workspace of its own.
use_duckdb() {
  once duckdb from_conda duckdb libduckdb=1.5.1
  export DUCKDB_LIB_DIR=$tools/duckdb/lib SQLDOCK_TEST_DUCKDB=$PWD/target/duckdb/debug
  cargo build --locked --manifest-path plugins/duckdb/Cargo.toml --target-dir target/duckdb
}
