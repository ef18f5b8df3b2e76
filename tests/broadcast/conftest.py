import pytest

from xops._broadcast import calls, memos


@pytest.fixture(autouse=True)
def plain_traces_on_portable_rows(request, monkeypatch):
    """Most functions here would have a memo, and so would never test the trace that others get."""
    if "backend" in request.fixturenames and request.getfixturevalue("backend").route == "portable":
        monkeypatch.setattr(calls, "remembered_call", lambda *args: memos.UNKNOWN)
