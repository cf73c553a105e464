"""Tasks already fill the cores, so BLAS's own threads would only fight with them."""

import threading
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 - loads the BLAS that numba calls, so that it is limited too
from threadpoolctl import ThreadpoolController


class _OneBlasThread:
    """BLAS's limit is shared by the process, so the first task sets it and the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._tasks:
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
            self._tasks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._tasks -= 1
            if not self._tasks:
                self._limit.restore_original_limits()


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


one_blas_thread = _OneBlasThread()
