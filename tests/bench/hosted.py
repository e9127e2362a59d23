"""Count the key lookups that each server answers over HTTP for 64 clients.

Each contender takes a turn in each round, and the median is printed as JSON.
"""

import argparse
import json
import re
import selectors
import socket
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import median

import contenders
import seed
import workloads
from client import Failure
from contenders import Contender

CLIENTS, ROUNDS = 64, 7
LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
HEADERS = {
    "Authorization": "Bearer a-token-for-the-benchmark",
    "Content-Type": "application/json",
    "Accept": "application/json, text/event-stream",
    "MCP-Protocol-Version": "2025-06-18",
}
# What turns each server's stdio command into one for HTTP.
FLAGS = {
    "toolbox": "--address 127.0.0.1 --port {port}",
    "dbhub": "--transport http --host 127.0.0.1 --port {port}",
    "sqldock": "--http 127.0.0.1:{port}",
}
SETTINGS = {
    "MCP_BEARER_TOKEN": HEADERS["Authorization"].split()[1],
    "MCP_MAX_CALLS_PER_MINUTE": "100000000",
}


def connect(port: int) -> socket.socket:
    for _ in range(100):
        try:
            return socket.create_connection(("127.0.0.1", port))
        except OSError:
            time.sleep(0.1)
    raise Failure(f"nothing listens on port {port}")


def lookup(server: Contender, port: int, key: int) -> tuple[bytes, bytes]:
    """A request, and what its reply must hold."""
    call = server.tool_call("query", sql=f"SELECT * FROM events WHERE id = {key}")
    body = json.dumps({"jsonrpc": "2.0", "id": key, "method": "tools/call", "params": call})
    headers = HEADERS | {"Host": f"127.0.0.1:{port}", "Content-Length": str(len(body))}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    marker = workloads.event_markers(key, 1).pop()
    return f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode(), marker.encode()


def is_whole(reply: bytes) -> bool:
    head, _, body = reply.partition(b"\r\n\r\n")
    length = LENGTH.search(head)
    return len(body) >= int(length[1]) if length else body.endswith(b"0\r\n\r\n")


def load(server: Contender, port: int, calls: int) -> float:
    """Calls per second, with each client on a connection of its own."""
    keys = Random(calls).sample(range(1, seed.EVENTS), calls)
    waiting = [lookup(server, port, key) for key in keys]
    clients = selectors.DefaultSelector()
    under_way: dict[socket.socket, tuple[bytes, bytes]] = {}

    def ask(link: socket.socket) -> None:
        request, marker = waiting.pop()
        link.sendall(request)
        under_way[link] = (b"", marker)

    links = [connect(port) for _ in range(CLIENTS)]
    started = time.perf_counter()
    for link in links:
        clients.register(link, selectors.EVENT_READ, link)
        ask(link)
    while under_way:
        ready = clients.select(30)
        if not ready:
            raise Failure(f"{server.name} stopped answering")
        for entry, _ in ready:
            link = entry.data
            (reply, marker), more = under_way.pop(link), link.recv(65536)
            reply += more
            if more and not is_whole(reply):
                under_way[link] = (reply, marker)
            elif marker not in reply:
                raise Failure(f"{server.name} answered {reply[:400]!r}")
            elif waiting:
                ask(link)
            else:
                clients.unregister(link)
                link.close()
    return calls / (time.perf_counter() - started)


def measure(server: Contender) -> float:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [word for word in server.command if word != "--stdio"]
    command += FLAGS[server.name].format(port=port).split()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, env=server.env | SETTINGS, stdout=quiet, stderr=quiet
    ) as process:
        try:
            load(server, port, 2000)
            return load(server, port, 8000)
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=seed.ENGINES)
    engine = parser.parse_args().engine
    servers = contenders.load(Path(__file__).with_name("peers.toml"), engine, "bench")
    rates = defaultdict(list)
    for server in [server for server in servers if server.name in FLAGS] * ROUNDS:
        rates[server.name].append(measure(server))
    for name, each in rates.items():
        result = {"engine": engine, "workload": "http_64", "server": name, "per_s": median(each)}
        print(json.dumps(result))


if __name__ == "__main__":
    main()
