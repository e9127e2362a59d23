"""A TCP proxy on loopback that breaks one conversation at a chosen byte."""

import select
import socket
import struct
import threading
from contextlib import suppress

CUT, STALL, HALF_CLOSE = FAULTS = ("cut", "stall", "half_close")
# The request is withheld, or is sent only in part, or is sent and its answer is withheld.
BEFORE, AMID, AFTER = MOMENTS = ("before", "amid", "after")


class Link(threading.Thread):
    """One connection between sqldock (the host) and the database."""

    def __init__(self, proxy, host):
        super().__init__(daemon=True)
        self.proxy, self.host = proxy, host
        self.database = socket.create_connection(proxy.target)
        for end in (self.host, self.database):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.fault = self.fault_at_answer = None
        self.host_has_closed = False

    def run(self):
        with self.host, self.database, suppress(OSError):
            self.relay()

    def relay(self):
        peer = {self.host: self.database, self.database: self.host}
        reading, withheld, half_closed = list(peer), [], False
        while not self.proxy.closing:
            if self.fault == CUT:
                for end in peer:
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return
            if self.fault == HALF_CLOSE and not half_closed:
                self.host.shutdown(socket.SHUT_WR)
                withheld, half_closed = [], True
            while withheld and self.fault != STALL:
                end, data = withheld.pop(0)
                if not data:
                    return
                if not (half_closed and end is self.host):
                    end.sendall(data)
            for end in select.select(reading, [], [], 0.02)[0]:
                data = b""
                with suppress(ConnectionError):
                    data = end.recv(1 << 16)
                if not data:
                    reading.remove(end)
                    self.host_has_closed |= end is self.host
                elif end is self.host:
                    data = self.pass_until_fault(data)
                elif self.fault_at_answer:
                    self.strike(self.fault_at_answer)
                withheld.append((peer[end], data))

    def pass_until_fault(self, request):
        """Springs the proxy's trap if this request is the one, and gives what is still unsent."""
        marker, moment, fault = self.proxy.take_trap(request)
        if moment == AFTER:
            self.fault_at_answer = fault
        elif moment:
            sent = request.index(marker) + len(marker) // 2 if moment == AMID else 0
            self.database.sendall(request[:sent])
            self.strike(fault)
            return request[sent:]
        return request

    def strike(self, fault):
        self.fault, self.fault_at_answer = fault, None
        self.proxy.struck.append(self)

    def resume(self):
        """Ends a stall, and delivers what it held back."""
        if self.fault == STALL:
            self.fault = None


class Proxy:
    """A context manager. New connections always work, as when one route or one flow has failed."""

    def __init__(self, port):
        self.target = ("127.0.0.1", port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.links, self.struck = [], []
        self.trap, self.lock, self.closing = None, threading.Lock(), False
        self.accepting = threading.Thread(target=self.accept, daemon=True)

    def __enter__(self):
        self.accepting.start()
        return self

    def __exit__(self, *_):
        self.closing = True
        self.accepting.join()
        self.listener.close()
        for link in self.links:
            link.join(10)

    def accept(self):
        while not self.closing:
            if select.select([self.listener], [], [], 0.02)[0]:
                self.links.append(link := Link(self, self.listener.accept()[0]))
                link.start()

    def arm(self, fault, moment, marker):
        """Breaks the next connection on which the host sends `marker`."""
        self.trap = (marker.encode("latin-1"), moment, fault)

    def take_trap(self, request):
        with self.lock:
            if self.trap and self.trap[0] in request:
                trap, self.trap = self.trap, None
                return trap
        return None, None, None

    def strike(self, fault):
        """Breaks every open connection now."""
        for link in filter(Link.is_alive, list(self.links)):
            link.strike(fault)

    def resume(self):
        for link in self.struck:
            link.resume()
