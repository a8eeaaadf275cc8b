"""A stand-in for the Functions host, run as `python functions_host.py APP_DIR TLS_DIR`.

It loads `function_app.py` and calls what that declares, as the worker does. It prints its URL,
then one JSON line for each log record that the host would keep.
`POST /admin/functions/NAME` fires a timer.
"""

import asyncio
import json
import logging
import sys
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode
from uuid import uuid4

import azure.functions as func

from forewarn_sim.azure.serving import Authority, LoopbackServer, Response

# As on Python 3.13, where the worker reads this and ignores `thread_local_storage`.
INVOCATION = ContextVar("invocation_id", default=None)


class HostLog(logging.Handler):
    def emit(self, record):
        line = {
            "logger": record.name,
            "message": self.format(record),
            "invocation": INVOCATION.get(),
        }
        if line["invocation"]:
            print(json.dumps(line), flush=True)


def new_context(name):
    return SimpleNamespace(
        function_name=name,
        function_directory=".",
        invocation_id=str(uuid4()),
        thread_local_storage=SimpleNamespace(),
        trace_context=None,
        retry_context=None,
    )


def main():
    logging.basicConfig(level=logging.INFO, handlers=[HostLog()], format="%(message)s")
    sys.path.insert(0, sys.argv[1])
    sys.modules["azure_functions_runtime"] = SimpleNamespace(invocation_id_cv=INVOCATION)
    from function_app import app

    functions = {each.get_function_name(): each.get_user_function() for each in app.get_functions()}
    loop = asyncio.new_event_loop()

    def answer(request):
        if request.path.startswith("/admin/functions/"):
            name = request.path.rpartition("/")[2]
            token = INVOCATION.set(str(uuid4()))
            try:
                functions[name](timer=None)
            finally:
                INVOCATION.reset(token)
            return Response(202)
        url = f"{server.url}{request.path}?{urlencode(request.query, doseq=True)}"
        call = functions["http_app_func"](
            func.HttpRequest(request.method, url, headers=dict(request.headers), body=request.body),
            new_context("http_app_func"),
        )
        reply = asyncio.run_coroutine_threadsafe(call, loop).result()
        headers = {name.title(): value for name, value in reply.headers.items()}
        return Response(reply.status_code, reply.get_body(), headers)

    server = LoopbackServer(answer, tls=Authority(Path(sys.argv[2])))
    print(json.dumps({"url": server.url}), flush=True)
    loop.run_forever()


if __name__ == "__main__":
    main()
