"""Refuses every connection and look-up but loopback.

The suite puts this folder on PYTHONPATH, so each Python process that a test starts is guarded too.
"""

import ipaddress
import sys


def is_loopback(host):
    if isinstance(host, bytes):
        host = host.decode()
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost")


def refuse_beyond_loopback(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        # Anything but a tuple is a Unix socket's path.
        host = args[1][0] if isinstance(args[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not is_loopback(host):
        raise RuntimeError(f"tests may reach loopback only, not {host!r}")


sys.addaudithook(refuse_beyond_loopback)
