"""A web app that fails its probe while the flag file exists. Usage: backend.py PORT FLAG_FILE"""

import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

WORK_S = 0.05


class App(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/":
            time.sleep(WORK_S)
        drained = self.path == "/healthz" and Path(sys.argv[2]).exists()
        self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if drained else HTTPStatus.OK)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), App).serve_forever()
