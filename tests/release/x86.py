"""Programs that conda-forge builds for x86_64 only. Elsewhere they run under Debian's qemu."""

import os
import platform

from release import tools

EMULATED = platform.machine() != "x86_64"


def install(folder, *packages):
    tools.install_from_conda_forge(
        folder, "--platform", "linux-64", *packages, "sysroot_linux-64=2.28"
    )
    if EMULATED:
        install_qemu(folder)


def install_qemu(folder):
    tools.run("apt-get", "download", "-qq", "qemu-user-static", cwd=folder)
    tools.run("dpkg-deb", "-x", *folder.glob("qemu-user-static_*.deb"), folder / "qemu")


def pinning(slot=0):
    """One core each: x86 code relies on a memory order that qemu does not keep between cores."""
    cores = sorted(os.sched_getaffinity(0))
    return ["taskset", "-c", str(cores[slot % len(cores)])] if EMULATED else []


def command(folder, program, slot=0):
    """Give those that run side by side different slots."""
    if not EMULATED:
        return [program]
    return [
        *pinning(slot),
        folder / "qemu/usr/bin/qemu-x86_64-static",
        *("-L", folder / "x86_64-conda-linux-gnu/sysroot"),
        *("-E", f"LD_LIBRARY_PATH={folder / 'lib'}"),
        program,
    ]
