"""What a server and its clients send each other. It needs neither FastAPI nor a database."""

PREFIX = "/api/v1"

IDEMPOTENCY_KEY = "Idempotency-Key"
SESSION_KEY = "Hive-Session-Key"
TIME_ZONE = "Time-Zone"
LOG_OFFSET = "Hive-Log-Offset"
LOG_MORE = "Hive-Log-More"
