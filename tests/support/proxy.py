"""Lets a client reach a loopback server under any host name, as a forward proxy that resolves no name."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import trustme

from tests.support.balancer import Balancer


class Tunnel(Balancer):
    """Answers every CONNECT request with a connection to `port`."""

    def __init__(self, port):
        super().__init__()
        self.ports.append(port)
        self.request_heads = []

    def finish_request(self, client, address):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
            head += byte
        self.request_heads.append(head.decode())
        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        super().finish_request(client, address)


def issue_certificate(directory, *host_names):
    """Returns the paths of a new CA's certificate, and of a certificate and key from it."""
    authority = trustme.CA()
    certificate = authority.issue_cert(*host_names)
    files = {"ca": authority.cert_pem, "cert": certificate.cert_chain_pems[0], "key": certificate.private_key_pem}
    for name, blob in files.items():
        blob.write_to_path(directory / name)
    return SimpleNamespace(**{name: directory / name for name in files})


class HttpsRecorder(ThreadingHTTPServer):
    """Records each POST request, and answers it with `status`."""

    def __init__(self, pki):
        super().__init__(("127.0.0.1", 0), _RecordingHandler)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(pki.cert, pki.key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.status, self.requests = 200, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        self.server.requests.append(
            SimpleNamespace(url=f"https://{self.headers['Host']}{self.path}", body=body, status=status)
        )
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
