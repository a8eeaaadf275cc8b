"""An `az` on PATH that hands out one token, or fails as the real one does."""

import json
import os
import time

SCRIPT = """#!/bin/sh
here=$(dirname "$0")
echo "$@" >> "$here/calls"
if [ -s "$here/error" ]; then cat "$here/error" >&2; exit 1; fi
cat "$here/answer"
"""


class FakeAz:
    def __init__(self, directory):
        self.directory = directory

    def gives(self, token, life_s=3600):
        answer = {"accessToken": token, "expires_on": int(time.time() + life_s)}
        (self.directory / "answer").write_text(json.dumps(answer))
        (self.directory / "error").write_text("")

    def fails(self, message):
        (self.directory / "error").write_text(message)

    @property
    def calls(self):
        return (self.directory / "calls").read_text().splitlines()


def install_az(directory, monkeypatch, token="token"):
    az = FakeAz(directory / "az-bin")
    az.directory.mkdir()
    (az.directory / "az").write_text(SCRIPT)
    (az.directory / "az").chmod(0o755)
    (az.directory / "calls").touch()
    az.gives(token)
    monkeypatch.setenv("PATH", str(az.directory), prepend=os.pathsep)
    return az
