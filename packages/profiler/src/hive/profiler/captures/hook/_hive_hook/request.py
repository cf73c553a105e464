"""The request file that the client writes."""

from __future__ import annotations

from time import monotonic, time

VERSION = "1"


class Request:
    """A parsed request. A bad, expired or newer one raises `KeyError` or `ValueError`."""

    def __init__(self, text: str) -> None:
        fields = dict(word.split("=") for word in text.split())
        if fields["version"] != VERSION:
            raise ValueError(text)
        self.whole_run = fields["start"] == "launch"
        wait = 0.0 if self.whole_run else float(fields["start"]) - time()
        if not self.whole_run and -wait > float(fields["lifetime"]):
            raise ValueError(text)
        self.start = monotonic() + max(wait, 0)
        self.duration = float(fields["duration"])
        self.steps = float(fields["steps"])
        self.skip = int(fields["skip"])
        self.memory = fields["memory"] == "1"
        self.trace = fields["trace"] == "1"
        self.sample = fields["sample"] == "1"
