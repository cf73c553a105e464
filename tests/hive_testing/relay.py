"""A TCP relay on loopback that can go silent, for tests of outages that need no root."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Passes connections on to a loopback port or a Unix socket. Use it as a context manager."""

    def __init__(self, port_or_path):
        self._target = port_or_path
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self.connections = 0
        """How many connections it has accepted."""
        self.unanswered = 0
        """How many of the next connections get no answer, while the open ones go on working."""
        self.dropped = 0
        """How many of the next connections are closed at once, as by an overloaded sshd."""
        self._sockets = [self._listener]
        self._passing = threading.Event()
        self._passing.set()
        self._events = [self._passing]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for event in self._events:
            event.set()
        for sock in self._sockets:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()

    def cut(self):
        """Hold back all data, also of new connections, without telling either end."""
        self._passing.clear()

    def heal(self):
        self._passing.set()

    def forget_connections(self):
        """Silence the open connections for good and serve new ones, as a restarted NAT does."""
        self._passing.clear()
        self._passing = threading.Event()
        self._events.append(self._passing)
        self._passing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                self.connections += 1
                if self.dropped:
                    self.dropped -= 1
                    client.close()
                    continue
                if self.unanswered:
                    self.unanswered -= 1
                    continue
                threading.Thread(
                    target=self._join, args=(client, self._passing), daemon=True
                ).start()

    def _join(self, client, passing):
        passing.wait()
        is_port = isinstance(self._target, int)
        with (
            suppress(OSError),
            socket.socket(socket.AF_INET if is_port else socket.AF_UNIX) as server,
        ):
            self._sockets.append(server)
            server.connect(("127.0.0.1", self._target) if is_port else str(self._target))
            for end in (client, server) if is_port else (client,):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            (
                back := threading.Thread(target=_copy, args=(server, client, passing), daemon=True)
            ).start()
            _copy(client, server, passing)
            back.join()


def _copy(source, sink, passing):
    with suppress(OSError):
        while data := source.recv(65536):
            passing.wait()
            sink.sendall(data)
    passing.wait()
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
