"""As much of Redis's protocol as it takes to send a command and read its answer."""

import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from io import BufferedRWPair
from typing import Any, Final

from forewarn_agent.workloads.access import PEER_TIMEOUT_S, remedy, secret, tls
from forewarn_agent.workloads.base import Failed, quoted, require

MAX_LINE_BYTES: Final = 64 * 1024


class Refused(Failed):
    """The server said no. After any other failure, the command may have been carried out."""


class Redis:
    """Connects anew for each command, since Sentinel ends every connection at a change of role."""

    def __init__(self, host: str, port: int, settings: Mapping[str, Any], *, secure: bool) -> None:
        self.place = f"{host}:{port}"
        self._address = (host, port)
        self._settings = settings
        self._tls = tls(settings) if secure else None

    def __call__(self, *words: object) -> Any:
        try:
            with ExitStack() as stack:
                link = stack.enter_context(socket.create_connection(self._address, PEER_TIMEOUT_S))
                if self._tls:
                    link = self._tls.wrap_socket(link, server_hostname=self._address[0])
                stream = stack.enter_context(stack.enter_context(link).makefile("rwb"))
                self._sign_in(stream)
                return self._exchange(stream, words)
        except (OSError, ValueError) as error:
            advice = remedy(error, is_secure=bool(self._tls))
            raise Failed(f"{self.place} does not answer: {error}.{advice}") from None

    def info(self) -> dict[str, str]:
        return dict(line.partition(":")[::2] for line in self("INFO").splitlines())

    def tables(self, *words: object) -> list[dict[str, str]]:
        return [dict(zip(each[::2], each[1::2], strict=True)) for each in self(*words)]

    def _sign_in(self, stream: BufferedRWPair) -> None:
        if file := self._settings.get("password_file"):
            login = ("AUTH", *filter(None, [self._settings.get("user")]), secret(file))
            # A Sentinel often has no password or users. A Sentinel that needs a password will
            # refuse the command.
            with suppress(Refused):
                self._exchange(stream, login)

    def _exchange(self, stream: BufferedRWPair, words: Sequence[object]) -> Any:
        parts = [str(word).encode() for word in words]
        request = b"".join(b"$%d\r\n%s\r\n" % (len(part), part) for part in parts)
        stream.write(b"*%d\r\n%s" % (len(parts), request))
        stream.flush()
        return self._read(stream)

    def _read(self, stream: BufferedRWPair) -> Any:
        line = stream.readline(MAX_LINE_BYTES).decode(errors="replace").rstrip()
        kind, rest = line[:1], line[1:]
        if line.startswith("-NOAUTH") and (file := self._settings.get("password_file")):
            raise Refused(f"{self.place} did not accept the password in {file}.")
        if line.startswith("-NOAUTH"):
            raise Refused(f"{self.place} wants a password. Set password_file.")
        if kind == "-":
            raise Refused(f"{self.place} said: {quoted(rest)}")
        require(kind and kind in "+:$*", f"{self.place} hung up. It may use TLS, or not be Redis.")
        if kind == "+":
            return rest
        number = int(rest)
        if kind == ":":
            return number
        if number < 0:
            return None
        if kind == "$":
            return stream.read(number + 2)[:-2].decode(errors="replace")
        return [self._read(stream) for _ in range(number)]
