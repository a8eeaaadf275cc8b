"""`forewarn doctor` on 10,000 VMs, in real time: python -m tests.scaleset.doctor_at_scale"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.rigs.http.fake_azure.az import sign_in
from tests.rigs.http.fake_azure.sdk import trusted_arm

# Uniform sets and their size, Flexible sets and their size, and lone VMs.
ESTATES = {"mixed": (50, 100, 30, 100, 2000), "small sets": (1000, 10, 0, 0, 0)}


def fill(arm, uniform, uniform_size, flexible, flexible_size, lone):
    for number, size in enumerate([uniform_size] * uniform + [flexible_size] * flexible):
        scale_set = arm.add_scale_set("prod", f"set{number}", flexible=number >= uniform)
        for _ in range(size):
            arm.add_instance(scale_set)
    for number in range(lone):
        arm.add_vm("prod", f"vm{number}")


def measure(name, directory):
    with trusted_arm(directory) as arm, pytest.MonkeyPatch.context() as patch:
        sign_in(directory, patch, arm)
        fill(arm, *ESTATES[name])
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "forewarn_cli", "doctor"], check=True)
        statuses = Counter(call.status for call in arm.log)
        print(
            json.dumps({"estate": name, "seconds": round(time.monotonic() - started), **statuses})
        )


if __name__ == "__main__":
    for name in ESTATES:
        with tempfile.TemporaryDirectory() as directory:
            measure(name, Path(directory))
