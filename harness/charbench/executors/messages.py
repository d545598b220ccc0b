"""The messages between a command and its server. Each is sent with the id of its request.

A worker that trains also sends `Progress` messages.
"""

from dataclasses import dataclass

STOP_TIMEOUT = 10
"""The seconds that a worker gets to finish its step and save a checkpoint."""


@dataclass(frozen=True)
class StartMessage:
    """Starts a worker. This is the only message from the client to the server."""

    pickled_request: bytes
    timeout: float | None
    needs_tracing: bool


@dataclass(frozen=True)
class ResultMessage:
    value: object  # the request's answer, or a Failure


@dataclass(frozen=True)
class ExitMessage:
    """Reports a worker's exit. It is a request's last message, and the only one from the server itself."""

    code: int
    timed_out: bool
    log: str
    seconds: float
