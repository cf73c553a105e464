"""State that is shared by all the code that uses the user's terminal."""

import os
import threading

is_prompting = threading.Event()
"""Set while a prompt is on the screen, so that the spinner does not draw over it."""

is_raw = threading.Event()
"""Set during an interactive session, when a newline does not return the cursor by itself."""

passphrases: dict[str, str] = {}
"""The passphrase of each unlocked key, by path, for background processes that cannot prompt."""


def in_foreground(descriptor: int) -> bool:
    """Return whether this terminal can be read. Reading it would suspend a background job."""
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return False
