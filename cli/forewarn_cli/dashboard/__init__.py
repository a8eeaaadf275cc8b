"""`forewarn dashboard`."""

from contextlib import suppress
from typing import Annotated

import typer

from forewarn_cli.options import AllContexts, Audience, Url
from forewarn_cli.output import one_line, stderr, stdout
from forewarn_cli.screens.screen import named_context


def dashboard(
    url: Url = None,
    audience: Audience = None,
    all_contexts: AllContexts = False,
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, show_default="a free one", help="The port on 127.0.0.1."),
    ] = 0,
    no_open: Annotated[
        bool, typer.Option("--no-open", help="Print the address, and open no browser.")
    ] = False,
) -> None:
    """See the fleet in a browser.

    The dashboard is served on 127.0.0.1 until you press Ctrl-C. Your Azure token stays in this
    process, and never reaches the browser.

    Examples:
      forewarn dashboard --url http://127.0.0.1:7071
      forewarn dashboard --all-contexts
      forewarn dashboard --port 8400 --no-open
    """
    from forewarn_cli.client.control import ControlClient
    from forewarn_cli.contexts.across import Planes
    from forewarn_cli.dashboard.server import Dashboard

    # A wrong address or a lapsed sign-in is reported here, in the terminal where it can be fixed.
    planes = Planes.saved() if all_contexts else None
    if planes:
        replies = planes.ask(lambda client: client.get("me"))
        for name in replies.failures:
            stderr().print(one_line(f"{name}: {replies.trouble(name)}"), soft_wrap=True)
        if not replies.answers:
            replies.check()
        server, subject = Dashboard(planes.clients, port), ", ".join(planes.clients)
    else:
        client = ControlClient(url, audience)
        client.get("me")
        server, subject = Dashboard(client, port, named_context()), client.url
    with server as served, suppress(KeyboardInterrupt):
        stdout().print(served.url, soft_wrap=True)
        stderr().print(f"Showing {subject}. Ctrl-C stops the dashboard.", soft_wrap=True)
        if served.has_key:
            stderr().print("The address has a key that lets its user act as you. Keep it private.")
        if not no_open:
            served.open_in_browser()
        served.wait()
    if planes:
        replies.check()
