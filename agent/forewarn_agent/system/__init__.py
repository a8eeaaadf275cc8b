"""Most of what differs between operating systems, behind one interface."""

import sys

if sys.platform == "win32":
    from forewarn_agent.system import windows as system
else:
    from forewarn_agent.system import linux as system

__all__ = ["system"]
