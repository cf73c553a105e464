"""What the parts that use the user's terminal must know of each other."""

import os
import threading

asking = threading.Event()
"""Set while a question is on the screen, so that nothing draws over it."""

is_raw = threading.Event()
"""Set during an interactive session, when a newline does not return the cursor by itself."""

passphrases: dict[str, str] = {}
"""Those that opened a key, by its path. A run's watcher gets them, since it can ask nobody."""


def in_foreground(descriptor: int) -> bool:
    """Whether reading this terminal is safe. It would suspend a background job."""
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return False
