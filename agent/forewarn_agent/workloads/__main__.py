"""Runs one hook of one driver. Usage: python FOLDER DRIVER HOOK SETTINGS_AS_JSON"""

import json
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

# A packaged agent is not on its Python's path, and its hooks must not inherit a PYTHONPATH.
sys.path.insert(0, str(Path(__file__).absolute().parents[2]))

from forewarn_agent.workloads.base import Failed
from forewarn_agent.workloads.occasion import Occasion


def main(name: str, hook: str, settings: str) -> None:
    # So that a driver can put back what it had changed only for the moment.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("The driver was told to stop."))
    module = import_module(f"forewarn_agent.workloads.{name.replace('-', '_')}")
    try:
        driver = module.DRIVER(json.loads(settings), Occasion(os.environ))
        is_needless = hook in ("drain", "brace") and driver.is_stopped()
        done = "The workload is not running here." if is_needless else getattr(driver, hook)()
    except Failed as failure:
        sys.exit(str(failure))
    except (LookupError, TypeError, AttributeError) as error:
        sys.exit(f"The workload did not answer as {name} does ({error!r}). Check [workload].")
    if done:
        print(f"forewarn: {done}")


if __name__ == "__main__":
    main(*sys.argv[1:])
