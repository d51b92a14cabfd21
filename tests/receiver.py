"""A web hook on loopback, which keeps what Apprise's `json://` posts to it."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread


@contextmanager
def receiver():
    """Its `got` lists each path and body. A request to /slow is not answered until the end."""
    is_over = Event()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.got.append((self.path, body))
            if self.path == "/slow":
                is_over.wait()
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.got, server.url = [], f"json://127.0.0.1:{server.server_port}"
        server.titles = lambda: [body["title"] for _, body in server.got]
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            is_over.set()
            server.shutdown()
