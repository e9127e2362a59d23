"""What the scenarios share. They start, stop and break servers of their own, all on loopback."""

import json
import os
import select
import socket
import subprocess
import time
from itertools import count
from pathlib import Path

SQLDOCK = os.environ["SQLDOCK"]
TOOLS = Path(os.environ["SQLDOCK_TEST_TOOLS"])
# No server runs as root.
AS_OWNER = (
    ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []
)
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "scenarios", "version": "1"},
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return result


def clean_env(home, **variables):
    return {"PATH": os.environ["PATH"], "HOME": str(home), **variables}


def run(home, *arguments, **env):
    """Runs a terminal command to its end."""
    return subprocess.run(
        [SQLDOCK, *map(str, arguments)],
        cwd=home,
        env=clean_env(home, **env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


class Server:
    """An MCP server on stdio, as a context manager. Its log goes to a file in `home`."""

    def __init__(self, home, *arguments, program=(SQLDOCK,), env=None, **options):
        self.log = Path(home) / "server.log"
        self.ids, self.unread = count(1), b""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*program, *map(str, arguments)],
                cwd=home,
                env=clean_env(home, **(env or {})),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                **options,
            )

    def __enter__(self):
        try:
            self.hello = self.request("initialize", HELLO)["result"]
        except BaseException:
            self.__exit__()
            raise
        self.notify("notifications/initialized", {})
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def notify(self, method, params, **fields):
        message = {"jsonrpc": "2.0", **fields, "method": method, "params": params}
        unsent = memoryview(json.dumps(message).encode() + b"\n")
        while unsent:
            unsent = unsent[self.process.stdin.write(unsent) :]

    def send(self, method, params):
        self.notify(method, params, id=(request_id := next(self.ids)))
        return request_id

    def receive(self, seconds=60):
        while b"\n" not in self.unread:
            assert select.select([self.process.stdout], [], [], seconds)[0], "no reply in time"
            chunk = self.process.stdout.read(1 << 16)
            assert chunk, f"the server ended: {self.log.read_text()}"
            self.unread += chunk
        line, self.unread = self.unread.split(b"\n", 1)
        return json.loads(line)

    def reply_to(self, request_id):
        while (reply := self.receive()).get("id") != request_id:
            pass
        return reply

    def request(self, method, params):
        return self.reply_to(self.send(method, params))

    def start(self, tool, /, **arguments):
        return self.send("tools/call", {"name": tool, "arguments": arguments})

    def outcome(self, request_id):
        """Whether a call failed, and its text."""
        result = self.reply_to(request_id)["result"]
        return bool(result.get("isError")), result["content"][0]["text"]

    def ok(self, tool, /, **arguments):
        failed, text = self.outcome(self.start(tool, **arguments))
        assert not failed, text
        return text

    def error(self, tool, /, **arguments):
        failed, text = self.outcome(self.start(tool, **arguments))
        assert failed, text
        return text
