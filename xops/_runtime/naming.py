"""Puts the op's name in front of the errors that the user's arguments cause."""

from __future__ import annotations

_USER_ERRORS = (TypeError, ValueError, IndexError, OverflowError)


class naming:
    def __init__(self, op: str) -> None:
        self._prefix = f"{op}: "

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and kind in _USER_ERRORS and not str(error).startswith(self._prefix):
            error.args = (f"{self._prefix}{error}",)
