"""Has Microsoft's Python worker load an app and run it, without the Functions host or gRPC.

Usage: python3.13 drive_worker.py APP_FOLDER WORKER_FOLDER < calls.json > results.json
A call is {"function": NAME}, with "http": {method, url, headers, body} unless it is a timer's.
The worker is handed its message classes, so plain records can stand in for protobuf.
"""

import asyncio
import json
import logging
import sys
from importlib import import_module
from types import SimpleNamespace as Record


class Message(Record):
    Failure, Success = 0, 1
    out, inout, undefined = 1, 2, 0

    def WhichOneof(self, _group):
        return next((field for field in vars(self) if field != "name"), None)


class Protos:
    def __getattr__(self, _name):
        return Message


class Log(logging.Handler):
    """What the app sends towards Application Insights. The host drops a line with no invocation."""

    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        worker = sys.modules.get("azure_functions_runtime")
        if not record.name.startswith("azure.functions") and worker.invocation_id_cv.get():
            self.lines.append([record.name, record.getMessage()])


async def send(handler, **fields):
    properties = {"protos": Protos(), "host": "127.0.0.1"}
    reply = await handler(Record(request=Record(**fields), properties=properties))
    if reply.result.status != Message.Success:
        sys.exit(f"{reply.result.exception.message}\n{reply.result.exception.stack_trace}")
    return reply


def trigger_of(function):
    return next(b for b in map(json.loads, function.raw_bindings) if b["type"].endswith("Trigger"))


async def invoke(worker, function, http):
    data = Message(json='{"IsPastDue": false}')
    if http:
        body = Message(bytes=http["body"].encode())
        data = Message(http=Record(**http | {"body": body}, params={}, query={}))
    call = Record(
        invocation_id="1",
        function_id=function.function_id,
        trigger_metadata={},
        input_data=[Message(name=trigger_of(function)["name"], data=data)],
        trace_context=Record(trace_parent="", trace_state="", attributes={}),
        retry_context=Record(retry_count=0, max_retry_count=0, exception=None),
    )
    value = (await send(worker.invocation_request, invocation_request=call)).return_value
    if not http:
        return {}
    return {"status": int(value.http.status_code), "body": value.http.body.bytes.decode()}


async def main(app_folder, worker_folder):
    # As on Azure, the app's own packages come before the worker's.
    sys.path[:1] = [f"{app_folder}/.python_packages/lib/site-packages", worker_folder, app_folder]
    log = Log()
    logging.basicConfig(level=logging.INFO, handlers=[log])
    worker = import_module("azure_functions_runtime")
    worker.start_threadpool_executor()
    init = Record(capabilities={}, function_app_directory=app_folder)
    await send(worker.worker_init_request, worker_init_request=init)
    found = (await send(worker.functions_metadata_request)).function_metadata_results or []
    functions = {function.name: function for function in found}

    replies = []
    for call in json.load(sys.stdin):
        log.lines = []
        reply = await invoke(worker, functions[call["function"]], call.get("http"))
        replies.append(reply | {"log": log.lines})
    worker.stop_threadpool_executor()
    triggers = {name: trigger_of(function) for name, function in functions.items()}
    json.dump({"triggers": triggers, "replies": replies}, sys.stdout)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
