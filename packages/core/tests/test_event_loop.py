"""The bridge from blocking code to the background loop."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import CancelledError

import pytest

from hive.core import block
from hive.core.event_loop import cancel_when

SIGNALS_ITS_OWN_THREAD = """
import asyncio, signal, threading
from hive.core import block

async def work():
    try:
        await asyncio.sleep(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        await asyncio.Event().wait()
    finally:
        print("cleaned up")

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    block(work())
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_that_does_not_wake_the_caller_still_cancels_the_work():
    result = subprocess.check_output([sys.executable, "-c", SIGNALS_ITS_OWN_THREAD], timeout=60)
    assert result == b"cleaned up\ninterrupted\n"


def test_an_event_cancels_the_work_of_its_context_after_cleaning_up():
    unwanted, steps = threading.Event(), []

    async def work():
        try:
            unwanted.set()
            await asyncio.Event().wait()
        finally:
            steps.append("cleaned up")

    with pytest.raises(CancelledError), cancel_when(unwanted):
        block(work())
    assert steps == ["cleaned up"]
    assert block(asyncio.sleep(0.25, "outside")) == "outside"


def test_a_timeout_inside_the_work_reaches_the_caller():
    with pytest.raises(TimeoutError):
        block(asyncio.wait_for(asyncio.Event().wait(), 0.01))
