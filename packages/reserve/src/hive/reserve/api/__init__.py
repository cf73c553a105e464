"""What a server and its clients send each other. It needs neither FastAPI nor a database."""

PREFIX = "/api/v1"

REVISION = 2
"""The revision of the API, which the package's version does not tell.

Raise it when the client needs a route or a key that an older server lacks. If an older client would
misread a route's answer, also set that route's `server.auth.MIN_CLIENT` to the new revision.
"""
CLIENT_NAME = "hivectl-reserve"
"""hive's client sends `CLIENT_NAME/VERSION (api REVISION)` as its User-Agent."""

IDEMPOTENCY_KEY = "Idempotency-Key"
SESSION_KEY = "Hive-Session-Key"
TIME_ZONE = "Time-Zone"
LOG_OFFSET = "Hive-Log-Offset"
LOG_MORE = "Hive-Log-More"
