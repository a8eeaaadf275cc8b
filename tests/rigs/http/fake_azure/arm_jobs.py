"""Compute's long-running operations, which answer at once and work on afterwards."""

import threading
from dataclasses import dataclass, field

from forewarn_sim.azure.serving import Response
from tests.rigs.http.fake_azure.arm_calls import ArmError, api_version
from tests.rigs.http.fake_azure.arm_documents import LOCATION
from tests.rigs.http.fake_azure.arm_model import new_guid

# A poll waits this long for its job, so that most tests need no second one.
POLL_WAIT_S = 0.5


@dataclass
class Job:
    done: threading.Event = field(default_factory=threading.Event)
    error: Exception | None = None


class Jobs:
    def __init__(self, arm):
        self._arm = arm
        self._jobs = {}
        # Runs first in each job, with its operation's name. It may block, or raise to fail it.
        self.before = lambda operation: None

    def start(self, target, request, work, status=202, document=None, on_failure=lambda: None):
        name, job = f"job-{new_guid()}", Job()
        self._jobs[name] = job

        def run():
            try:
                self.before(target.operation)
                work()
            except Exception as error:
                job.error = error
                on_failure()
            job.done.set()

        threading.Thread(target=run, daemon=True).start()
        url = (
            f"{self._arm.url}/subscriptions/{target.subscription}/providers/Microsoft.Compute"
            f"/locations/{LOCATION}/operations/{name}?api-version={api_version(request)}"
        )
        headers = {"Azure-AsyncOperation": url, "Retry-After": "1"}
        if status == 202:
            return Response(202, headers={**headers, "Location": f"{url}&monitor=true"})
        return Response.json(document, status, headers)

    def poll(self, request):
        job = self._jobs.get(request.path.rpartition("/")[2])
        if job is None:
            raise ArmError(404, "NotFound", "There is no such operation.")
        done, again = job.done.wait(POLL_WAIT_S), {"Retry-After": "1"}
        if request.param("monitor"):
            if done and job.error:
                raise ArmError(409, "OperationFailed", str(job.error))
            return Response() if done else Response(202, headers=again)
        if not done:
            return Response.json({"status": "InProgress"}, headers=again)
        if job.error:
            error = {"code": "OperationFailed", "message": str(job.error)}
            return Response.json({"status": "Failed", "error": error})
        return Response.json({"status": "Succeeded"})

    def finish(self):
        for job in list(self._jobs.values()):
            assert job.done.wait(60)
