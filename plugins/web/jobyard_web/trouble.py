"""The ways in which a call fails."""

from enum import IntEnum


class Code(IntEnum):
    """A status that was not expected is its own code: 404, 503."""

    UNREACHABLE = 1
    TLS = 2
    SLOW = 3
    REDIRECT = 4
    TOO_LARGE = 5
    WSDL = 6
    WRONG_CALL = 7
    FAULT = 8
    UNREADABLE = 9


class Trouble(Exception):
    def __init__(self, message: str, code: int, detail: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.detail = detail
