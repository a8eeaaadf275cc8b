"""`forewarn alerts test`."""

import typer

from forewarn_cli.failures import Failure
from forewarn_cli.options import AsJson, Audience, Url
from forewarn_cli.output import print_json, styled
from forewarn_cli.screens.screen import BAD, GOOD, Cell, Screen


def test(as_json: AsJson = False, url: Url = None, audience: Audience = None) -> None:
    """Send a test alert down every route of the live policy.

    Examples:
      forewarn alerts test
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_contract.answers import RouteTest

    document = ControlClient(url, audience).post("alerts/test", {})
    trials = parsed(list[RouteTest], document)
    if as_json:
        print_json(document)
    elif trials:
        rows: list[list[Cell]] = [
            [
                str(trial.number),
                trial.match,
                trial.format,
                trial.secret,
                styled("ok", GOOD) if trial.ok else styled("failed", BAD),
                trial.message,
            ]
            for trial in trials
        ]
        screen = Screen()
        screen.table(("ROUTE", "MATCH", "FORMAT", "SETTING", "RESULT", "DETAIL"), rows, indent=0)
        screen.show()
    if not trials:
        raise Failure(
            "No alert would reach anyone: the policy has no route. Add [[alerts]] to it, and "
            "apply it."
        )
    if not all(trial.ok for trial in trials):
        raise typer.Exit(1)
