"""A cursor over the text of a type or a literal, whose errors say where and what was expected."""

import re
from collections.abc import Iterator

_SPACE = re.compile(r"\s*")
_SHOWN_CHARACTERS = 20


class Scanner:
    """Reads tokens from left to right. White space may stand between any two."""

    def __init__(self, text: str, op: str) -> None:
        self._text = text
        self._op = op
        self.position = 0
        self._move_to(0)

    def sees(self, symbol: str) -> bool:
        return self._text.startswith(symbol, self.position)

    def accept(self, symbol: str) -> bool:
        """Step over `symbol` if it comes next."""
        if not self.sees(symbol):
            return False
        self._move_to(self.position + len(symbol))
        return True

    def expect(self, symbol: str, description: str | None = None) -> None:
        if not self.accept(symbol):
            raise self.expected(description or repr(symbol))

    def token(self, pattern: re.Pattern[str], description: str) -> str:
        match = pattern.match(self._text, self.position)
        if match is None:
            raise self.expected(description)
        self._move_to(match.end())
        return match.group()

    def continues(self, closer: str) -> bool:
        """After an item of a list: step over a comma (true) or over `closer` (false)."""
        if self.accept(","):
            return True
        self.expect(closer, f"',' or {closer!r}")
        return False

    def entries(self) -> Iterator[None]:
        """After a "{": stops at each entry, and steps over the "}". A comma may follow the last entry."""
        while not self.accept("}"):
            yield
            if not self.continues("}"):
                return

    def expect_end(self) -> None:
        if self.position < len(self._text):
            raise self.expected("the end of the text")

    def expected(self, description: str) -> ValueError:
        ahead = self._text[self.position : self.position + _SHOWN_CHARACTERS]
        found = repr(ahead) if ahead else "the end of the text"
        return self.error(f"expected {description}, found {found}", self.position)

    def error(self, problem: object, position: int) -> ValueError:
        line = self._text.count("\n", 0, position) + 1
        column = position - self._text.rfind("\n", 0, position)
        return ValueError(f"{self._op}: at line {line}, column {column}: {problem}")

    def _move_to(self, position: int) -> None:
        space = _SPACE.match(self._text, position)
        self.position = space.end() if space else position
