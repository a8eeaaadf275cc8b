"""The real app on a real socket."""

import threading
from contextlib import contextmanager

import requests

from forewarn_contract.web.loopback import listen, loopback_server
from forewarn_control.hosts import server


class Api(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env = url, False

    def request(self, method, path, **options):
        return super().request(method, self.url + path, timeout=60, **options)


@contextmanager
def serving_app(app):
    listener = listen(0)
    running = loopback_server(app)
    thread = threading.Thread(target=running.run, args=([listener],))
    with Api(f"http://127.0.0.1:{listener.getsockname()[1]}") as api:
        thread.start()
        try:
            api.get("/api/health").raise_for_status()
            yield api
        finally:
            running.should_exit = True
            thread.join()


def serving(world):
    return serving_app(server.local_app(world.plane))
