import time

import psutil


def eventually(check, what, timeout_s=60):
    """Poll until `check()` is truthy, and return its value. The timeout only bounds a failure."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.05)
    return value


def is_dead(process):
    """An orphan may stay a zombie, where nothing in a container collects it."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
