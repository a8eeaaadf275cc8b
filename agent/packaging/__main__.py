"""Sits beside the agent and its dependencies, so that `python FOLDER` finds them first.

Setting PYTHONPATH would do that too, but every hook would inherit it.
"""

import sys

from forewarn_agent.commands.cli import main

sys.exit(main())
