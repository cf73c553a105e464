"""Builds runner.cpp around a CUDA source, and sends it launches."""

import struct
import subprocess
import threading
from pathlib import Path

import numpy as np

from hive_testing import needs


class KernelFault(BaseException):
    """No `except Exception` in the product can take this for a reason to fall back."""


class Runner:
    def __init__(self, source, names, folder):
        (folder / "kernels.cu").write_text(source)
        self._program, self._log = folder / "runner", folder / "log"
        self._lock, self._process = threading.Lock(), None
        self.source, self.names = source, names
        command = [
            *(needs.program("g++"), "-std=c++17", "-g1", "-Wall", "-Wno-unknown-pragmas"),
            *("-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
            "--param=asan-stack=0",  # It cannot follow coroutines. UBSan checks local arrays.
            f'-DSOURCE="{folder / "kernels.cu"}"',
            "-DKERNELS=" + " ".join(f"KERNEL({name})" for name in names),
        ]
        cpp = Path(__file__).with_suffix(".cpp")
        subprocess.run([*command, cpp, "-o", self._program], check=True)

    def launch(self, name, blocks, threads, arguments):
        """NumPy's arrays and scalars. The arrays take what the kernel wrote."""
        message = [struct.pack("4q", len(name), blocks, threads, len(arguments)), name.encode()]
        for each in arguments:
            facts = (isinstance(each, np.ndarray), each.dtype.kind == "f", each.itemsize)
            message += [struct.pack("4q", *facts, each.nbytes), each.tobytes()]
        for each, answer in zip(arguments, self._ask(b"".join(message), arguments), strict=True):
            if answer != each.tobytes():
                each[...] = np.frombuffer(answer, each.dtype).reshape(each.shape)

    def close(self):
        if self._process:
            self._process.communicate()
            self._process = None

    def _ask(self, message, arguments):
        with self._lock:
            if not self._process:
                with self._log.open("w") as log:
                    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                    self._process = subprocess.Popen([self._program], **pipes)
            self._process.stdin.write(message)
            self._process.stdin.flush()
            answers = [self._process.stdout.read(each.nbytes) for each in arguments]
            if sum(map(len, answers)) < sum(each.nbytes for each in arguments):
                self.close()
                raise KernelFault(self._log.read_text()[:3000])
            return answers
