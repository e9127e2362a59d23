"""Indirect ways to a database on loopback: a slow link, and an SSH tunnel."""

import importlib
import select
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

ROUND_TRIP_MS = 20
POLL_S = 0.05


def relay(near: socket.socket, port: int, closing: threading.Event) -> None:
    """Holds back every chunk, in either direction, for half a round trip."""
    with near, socket.create_connection(("127.0.0.1", port)) as far, suppress(ConnectionError):
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        held: deque[tuple[float, socket.socket, bytes]] = deque()
        while not closing.is_set():
            wait = max(held[0][0] - time.perf_counter(), 0) if held else POLL_S
            for end in select.select([near, far], [], [], wait)[0]:
                if not (data := end.recv(1 << 16)):
                    return
                due = time.perf_counter() + ROUND_TRIP_MS / 2e3
                held.append((due, far if end is near else near, data))
            while held and held[0][0] <= time.perf_counter():
                _, end, data = held.popleft()
                end.sendall(data)


@contextmanager
def delayed(port: int) -> Iterator[int]:
    """A port that leads to `port`, with ROUND_TRIP_MS added to each round trip."""
    closing = threading.Event()

    def accept(listener: socket.socket) -> None:
        while not closing.is_set():
            if select.select([listener], [], [], POLL_S)[0]:
                link = (listener.accept()[0], port, closing)
                threading.Thread(target=relay, args=link, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        accepting = threading.Thread(target=accept, args=(listener,))
        accepting.start()
        try:
            yield listener.getsockname()[1]
        finally:
            closing.set()
            accepting.join()


@contextmanager
def tunnel(url: str, home: Path) -> Iterator[Any]:
    """The settings of a connection to `url` through the scenarios' SSH server."""
    sys.path.append(str(Path(__file__).resolve().parent.with_name("scenarios")))
    scenario = importlib.import_module("test_tunnels")
    keys = home / "keys"
    keys.mkdir()
    for kind in scenario.KINDS:
        scenario.openssh("ssh-keygen", "-t", kind, "-N", "", "-f", keys / f"host_{kind}")
    scenario.openssh("ssh-keygen", "-t", "ed25519", "-N", "", "-f", keys / "ed25519")
    (keys / "authorized_keys").write_text((keys / "ed25519.pub").read_text())
    with scenario.owned_folder() as folder, scenario.Sshd(folder, keys) as server:
        scenario.private(home / ".ssh/known_hosts", server.record())
        yield server.to(url)
