"""Formats times and activities in the same way for findings, tables and the HTML page."""

ACTIVITY_LABELS = {
    "input": "waiting for the data loader",
    "compile": "compiling",
    "sync": "waiting for a device",
    "communication": "communicating with other ranks",
    "ops": "running or launching ops",
    "other": "in Python or other marked code",
    "untraced": "in code that was not traced",
    "queued": "ahead: the next kernel was queued",
}


def format_time_us(microseconds: float) -> str:
    """Format a time in the unit that suits its size, such as `1.5 ms`."""
    size = abs(microseconds)
    if size >= 1e6:
        return f"{microseconds / 1e6:.2f} s"
    if size >= 1e3:
        return f"{microseconds / 1e3:.1f} ms"
    return f"{microseconds * 1e3:.0f} ns" if 0 < size < 1 else f"{microseconds:.0f} us"
