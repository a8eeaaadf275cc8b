"""A driver, built as the agent builds it."""

from forewarn_agent.workloads.occasion import Occasion


def driver(kind, event_type="Reboot", **settings):
    return kind({"hook_timeout_s": 600, **settings}, Occasion({"FOREWARN_EVENT_TYPE": event_type}))
