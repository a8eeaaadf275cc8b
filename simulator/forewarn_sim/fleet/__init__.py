"""A fleet of real processes on one machine, for the demo, the tests and the benchmarks."""

from forewarn_sim.fleet.control import ControlProcess, StartError
from forewarn_sim.fleet.fleet import Fleet, Impact
from forewarn_sim.fleet.machine import Machine, Power, Workload
from forewarn_sim.fleet.processes import Program

__all__ = [
    "ControlProcess",
    "Fleet",
    "Impact",
    "Machine",
    "Power",
    "Program",
    "StartError",
    "Workload",
]
