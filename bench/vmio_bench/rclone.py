"""An HTTP server on loopback that counts what it sends, and rclone's mount of it."""

import math
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .bench import MIB
from .mount import Mount, served

LINK_QUEUE_S = 0.005


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, directory: Path, bytes_per_s: float) -> None:
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=str(directory)))
        self.sent_bytes = 0
        self.bytes_per_s = bytes_per_s  # of all connections together
        self.link_free_at = 0.0
        self.lock = threading.Lock()

    def note_sent(self, count: int) -> None:
        with self.lock:
            now = time.monotonic()
            self.sent_bytes += count
            self.link_free_at = max(self.link_free_at, now - LINK_QUEUE_S)
            self.link_free_at += count / self.bytes_per_s
            wait_s = self.link_free_at - now
        if wait_s > 0:
            time.sleep(wait_s)

    def mount(self, *flags: str) -> AbstractContextManager[Mount]:
        return served(["rclone", "mount", "--config=", "--log-level=CRITICAL", *flags,
                       f"--http-url=http://127.0.0.1:{self.server_port}", ":http:"])


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        path = self.translate_path(self.path)
        if not os.path.isfile(path):
            super().do_GET()
            return
        size = os.path.getsize(path)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start = int(asked[1]) if asked else 0
        end = min(int(asked[2]) + 1, size) if asked and asked[2] else size
        self.send_response(HTTPStatus.PARTIAL_CONTENT if asked else HTTPStatus.OK)
        self.send_header("Content-Length", str(end - start))
        self.send_header("Last-Modified", self.date_time_string(int(os.path.getmtime(path))))
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        self.end_headers()
        with open(path, "rb") as file:
            while start < end:
                sent = os.sendfile(self.connection.fileno(), file.fileno(), start,
                                   min(end - start, MIB))
                start += sent
                self.server.note_sent(sent)

    def handle(self) -> None:
        with suppress(ConnectionError):  # rclone hangs up to seek
            super().handle()

    def log_message(self, format: str, *arguments: object) -> None:
        pass


def backdate(directory: Path) -> None:
    """HTTP gives whole seconds, and vmio reads a file again if it may have changed in the last."""
    for path in directory.rglob("*"):
        os.utime(path, (time.time() - 3600,) * 2)


@contextmanager
def http_server(directory: Path, bytes_per_s: float = math.inf) -> Iterator[Server]:
    with Server(directory, bytes_per_s) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()
