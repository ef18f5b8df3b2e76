"""The text of a file, however it was saved."""

import json


def as_text(source: str | bytes | bytearray, argument: str) -> str:
    """`source` decoded, and without a byte order mark."""
    if not isinstance(source, str):
        # The detection needs a byte order mark or ASCII at the start, so it suits literals as well.
        encoding = json.detect_encoding(source)
        try:
            source = source.decode(encoding, "surrogatepass")
        except UnicodeDecodeError as problem:
            raise ValueError(f"{argument} is not text in UTF-8, UTF-16 or UTF-32: {problem}") from None
    return source.removeprefix("\ufeff")
