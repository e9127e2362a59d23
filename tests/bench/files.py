"""Time the export and import of the million events, beside each engine's own tools.

Each contender takes a turn in each round, and the median is printed as JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median

import client
import contenders
import seed
from client import Client, Failure
from contenders import Contender

client.TIME_CAP_S = 600


def own_client(engine: str, script: str, output: Path | None = None) -> str:
    """Run a script in the engine's own client, as the administrator."""
    env = os.environ
    command = {
        "sqlite": f"sqlite3 -bail {env['SQLITE_DIR']}/bench.db",
        "postgres": f"psql -XqAt -v ON_ERROR_STOP=1 -h 127.0.0.1 -p {env['PG_PORT']} bench postgres",
        "mysql": f"mysql --no-defaults -N --quick --local-infile --ssl-mode=DISABLED "
        f"-h 127.0.0.1 -P {env['MYSQL_PORT']} -u root bench",
    }[engine].split()
    if output is None:
        return subprocess.run(
            command, input=script, text=True, check=True, stdout=subprocess.PIPE
        ).stdout
    with output.open("w") as file:
        subprocess.run(command, input=script, text=True, check=True, stdout=file)
    return ""


def sqldock(engine: str, folder: Path) -> Contender:
    env = os.environ
    url = {
        "sqlite": f"sqlite://{env['SQLITE_DIR']}/bench.db",
        "postgres": f"postgres://postgres@127.0.0.1:{env['PG_PORT']}/bench?sslmode=disable",
        "mysql": f"mysql://root@127.0.0.1:{env['MYSQL_PORT']}/bench?sslmode=disable",
    }[engine]
    settings = {"DB_ACCESS": "rw", "DB_FILES_DIR": str(folder), "DB_LOG_DIR": str(folder)}
    return Contender("sqldock", [env["SQLDOCK"], url], settings, {}, {})


def call(server: Contender, tool: str, **arguments: object) -> float:
    """Make one call in a new process, and return that process's peak memory in MiB."""
    with Client(server) as session:
        params = {"name": tool, "arguments": arguments}
        reply, _ = session.initialize().request("tools/call", params)
        if reply.is_error:
            raise Failure(reply.text[:300])
        return session.update_peak()


def jobs(engine: str, folder: Path) -> dict[tuple[str, str], Callable[[], object]]:
    ours, theirs = sqldock(engine, folder), folder / "theirs"
    export, load = {
        "sqlite": (".mode csv\nSELECT * FROM events;", f".import --csv {theirs} loaded"),
        "postgres": ("COPY events TO STDOUT CSV", f"\\copy loaded FROM '{theirs}' CSV"),
        "mysql": ("SELECT * FROM events", f"LOAD DATA LOCAL INFILE '{theirs}' INTO TABLE loaded"),
    }[engine]
    found: dict[tuple[str, str], Callable[[], object]] = {
        ("export", "own client"): lambda: own_client(engine, export, theirs),
        ("export", "sqldock"): lambda: call(
            ours, "data_export", table="events", path="ours.csv", overwrite=True
        ),
        ("import", "own loader"): lambda: own_client(engine, load),
        ("import", "sqldock"): lambda: call(ours, "data_import", table="loaded", path="ours.csv"),
    }
    for peer in contenders.load(Path(__file__).with_name("peers.toml"), engine, "bench"):
        if peer.name == "easy-mysql-mcp":
            peer.env.update(MYSQL_READ_ONLY="false", MYSQL_LOG_PATH=str(folder))
            found["import", peer.name] = lambda peer=peer: call(  # type: ignore[misc]
                peer, "mysql_import_csv", tableName="loaded", filePath=str(folder / "ours.csv")
            )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=seed.ENGINES)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    create = next(sql for sql in seed.bench(args.engine) if "CREATE TABLE events" in sql)
    renew = f"DROP TABLE IF EXISTS loaded; {create.replace('events', 'loaded')};"
    if args.engine == "mysql":
        renew += f"GRANT INSERT ON loaded TO {os.environ['DB_USER']}"
    seconds, peaks = defaultdict(list), {}
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(args.rounds):
            for (job, server), run in jobs(args.engine, Path(folder)).items():
                if turn and server == "easy-mysql-mcp":  # It takes minutes, so it runs once.
                    continue
                own_client(args.engine, renew)
                started = time.perf_counter()
                try:
                    peaks[job, server] = run() or None
                except Failure as failure:
                    if server != "easy-mysql-mcp":
                        raise
                    print(f"{server} could not {job}: {failure}", file=sys.stderr)
                    continue
                seconds[job, server].append(time.perf_counter() - started)
                loaded = int(own_client(args.engine, "SELECT count(*) FROM loaded;"))
                if loaded != (seed.EVENTS if job == "import" else 0):
                    raise Failure(f"{server} loaded {loaded} rows")
    own_client(args.engine, "DROP TABLE loaded;")
    for (job, server), times in seconds.items():
        result = {"engine": args.engine, "workload": job, "server": server}
        print(json.dumps(result | {"seconds": median(times), "peak_mib": peaks[job, server]}))


if __name__ == "__main__":
    main()
