"""Tracks whether an SSH server answers, so that one failed dial spares others the same wait."""

import time

FAIL_FAST_S = 1.0
"""How long a caller waits for a server that has already let a dial go unanswered."""


class Reachability:
    """What recent attempts have shown about one SSH server. All logins to it share this."""

    def __init__(self) -> None:
        self._unanswered_since: float | None = None
        self._failure: Exception | None = None
        self._remembered_until = 0.0

    @property
    def silent_for(self) -> float:
        """The seconds for which the server has owed an answer, or 0 if it owes none."""
        now = time.monotonic()
        if self._unanswered_since is None or now > self._remembered_until:
            return 0.0
        return now - self._unanswered_since

    @property
    def failure(self) -> Exception | None:
        """The error of the last dial, if it was slow to fail and nothing has been heard since."""
        return self._failure if self.silent_for else None

    def expect_answer(self, timeout_s: float) -> None:
        """Record that something was sent, to which the server should reply within the timeout."""
        now = time.monotonic()
        if not self.silent_for:
            self._unanswered_since, self._failure = now, None
        # The silence is forgotten if nothing is sent for twice the timeout.
        self._remembered_until = max(self._remembered_until, now + 2 * timeout_s)

    def record_answer(self) -> None:
        """Record that data has arrived from the server, which ends any silence."""
        self._unanswered_since = None

    def record_failure(self, error: Exception, *, after_s: float) -> None:
        """Record a failed dial. A quick failure, such as a refusal, is not worth sharing."""
        self._failure = error if after_s >= FAIL_FAST_S else None
