"""A round-robin TCP proxy, like a Kubernetes Service: each connection goes to the next loopback port that accepts."""

import socket
import socketserver
import threading
from collections import deque
from contextlib import suppress


class Balancer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.ports = deque()
        self.should_drop_reply = lambda request: False  # If true, the request is forwarded and its reply is dropped.
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        self.ports.rotate()
        for port in list(self.ports):
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)) as server:
                return self._proxy_connection(client, server)
        return None

    def _proxy_connection(self, client, server):
        reply_dropped = threading.Event()

        def inspect_request(data):
            if self.should_drop_reply(data):
                reply_dropped.set()
            return False

        threading.Thread(target=_copy_stream, args=(client, server, inspect_request), daemon=True).start()
        _copy_stream(server, client, lambda _: reply_dropped.is_set())

    def stop(self):
        self.shutdown()
        self.server_close()


def _copy_stream(source, sink, should_disconnect):
    with suppress(OSError):
        while (data := source.recv(1 << 16)) and not should_disconnect(data):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
