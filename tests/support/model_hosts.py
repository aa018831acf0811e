"""An HTTP server on loopback that replaces the hosts of the pretrained models."""

import hashlib
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from asdtool.models import download
from asdtool.models.registry import PRETRAINED_FILES


def get_served_content(key):
    """Return the bytes that are served as the file `PRETRAINED_FILES[key]`."""
    return key.encode() * 9000


class ModelRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.key = self._find_key()
        self.server.requests.append((self.path, self.headers))
        self.server.requested_keys.append(self.key)
        responders = self.server.responders.get(self.key)
        with suppress(OSError):  # the client may have disconnected
            responders.pop(0)(self) if responders else self.send_file()

    def _find_key(self):
        """Return the key in `/KEY/...`, or else of the file that a mirror's path names."""
        _, directory, *_, name = self.path.split("/")
        keys_by_name = {file.file_name: key for key, file in PRETRAINED_FILES.items()}
        return directory if directory in PRETRAINED_FILES else keys_by_name[name]

    def send_file(self, status=200, body=None, max_bytes=None, headers=()):
        """Send `body`, or else the requested range of the file."""
        if body is None:
            start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=")[:-1])
            body = get_served_content(self.key)[start:]
            status = (206 if body else 416) if start else status
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:max_bytes])

    def log_message(self, *_):
        pass


def make_status_responder(status, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": retry_after}
    return lambda handler: handler.send_file(status, b"", headers=headers)


def wait_for_shutdown(handler):
    """A responder that sends nothing until the server shuts down."""
    handler.server.shutdown_event.wait()


def redirect_pretrained_file(monkeypatch, key, address):
    digest = hashlib.sha256(get_served_content(key)).hexdigest()
    file = replace(PRETRAINED_FILES[key], sha256=digest, origin=f"{address}/{key}")
    monkeypatch.setitem(PRETRAINED_FILES, key, file)


@pytest.fixture
def model_host(monkeypatch, tmp_path):
    """A server for every pretrained file, and an empty cache.

    `requested_keys` records the requests, and `requests` their paths and headers. `responders[key]`
    lists functions that handle the first requests for that file instead, one request each.
    """
    monkeypatch.setenv("ASDTOOL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("ASDTOOL_MIRROR", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "_INITIAL_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 16)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), ModelRequestHandler) as server,
        ExitStack() as cleanup,
    ):
        server.requested_keys, server.requests, server.responders = [], [], {}
        server.shutdown_event = threading.Event()
        for key in PRETRAINED_FILES:
            redirect_pretrained_file(monkeypatch, key, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cleanup.callback(server.shutdown)
        cleanup.callback(server.shutdown_event.set)
        yield server
