"""The least of S3 that readers need, on loopback, with a delay before every reply.

moto takes more processor time to serve a byte than rowpane takes to decode it, so a benchmark
against it would measure moto. This server leaves the copying to the kernel.
"""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, unquote

BUCKET = "bench"


@dataclass(frozen=True)
class Served:
    endpoint: str
    _totals: Any

    def totals(self) -> tuple[int, int]:
        """The requests answered so far, and the bytes of their bodies."""
        return self._totals[0], self._totals[1]


def _serve(folder: Path, delay: float, totals: Any, port: Connection) -> None:
    files = {file.name: (file, file.stat().st_size) for file in sorted(folder.iterdir())}

    def listing(prefix: str) -> bytes:
        entries = "".join(
            f'<Contents><Key>{name}</Key><Size>{size}</Size><ETag>"{size}"</ETag>'
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for name, (_, size) in files.items()
            if name.startswith(prefix)
        )
        return f"<ListBucketResult>{entries}</ListBucketResult>".encode()

    class Handler(StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):
                while request := self.rfile.readline().decode():
                    wanted = ""
                    while line := self.rfile.readline().strip().lower():
                        if line.startswith(b"range:"):
                            wanted = line.decode().partition("=")[2]
                    time.sleep(delay)
                    method, target, _ = request.split()
                    self.answer(method, target, wanted)

        def begin(self, status: str, size: int, headers: str = "", is_sent: bool = True) -> None:
            with totals.get_lock():
                totals[0] += 1
                totals[1] += size * is_sent
            self.wfile.write(
                f"HTTP/1.1 {status}\r\nContent-Length: {size}\r\n{headers}\r\n".encode()
            )

        def answer(self, method: str, target: str, wanted: str) -> None:
            path, _, query = target.partition("?")
            name = unquote(path).removeprefix(f"/{BUCKET}").strip("/")
            if not name and method == "GET":
                body = listing(dict(parse_qsl(query)).get("prefix", ""))
                self.begin("200 OK", len(body))
                self.wfile.write(body)
            elif name not in files:
                self.begin("404 Not Found", 0)
            elif method == "HEAD":
                size = files[name][1]
                self.begin("200 OK", size, f'ETag: "{size}"\r\n', is_sent=False)
            else:
                (file, size), (first, last) = files[name], map(int, wanted.split("-"))
                headers = f'ETag: "{size}"\r\nContent-Range: bytes {first}-{last}/{size}\r\n'
                self.begin("206 Partial Content", last + 1 - first, headers)
                with file.open("rb", buffering=0) as opened:
                    self.connection.sendfile(opened, first, last + 1 - first)

    class Server(ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 256

    with Server(("127.0.0.1", 0), Handler) as server:
        port.send(server.server_address[1])
        server.serve_forever()


@contextmanager
def serving(folder: Path, delay: float) -> Iterator[Served]:
    """Serves the files of `folder` as `s3://bench/`, from a process of its own."""
    context = multiprocessing.get_context("spawn")
    totals, (receiver, sender) = context.Array("q", 2), context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(folder, delay, totals, sender), daemon=True)
    process.start()
    sender.close()
    try:
        yield Served(f"http://127.0.0.1:{receiver.recv()}", totals)
    finally:
        process.kill()
        process.join()
