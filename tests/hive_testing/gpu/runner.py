"""Builds runner.cpp around a CUDA source, and sends it launches."""

import struct
import subprocess
import threading
from pathlib import Path

import numpy as np

from hive_testing import needs


class KernelFault(BaseException):
    """A kernel crashed. As a BaseException, it cannot trigger the product's fallback."""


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
        """Run a kernel on NumPy arrays and scalars, and copy its writes back into the arrays."""
        message = [struct.pack("4q", len(name), blocks, threads, len(arguments)), name.encode()]
        for argument in arguments:
            facts = (
                isinstance(argument, np.ndarray),
                argument.dtype.kind == "f",
                argument.itemsize,
            )
            message += [struct.pack("4q", *facts, argument.nbytes), argument.tobytes()]
        for argument, answer in zip(
            arguments, self._ask(b"".join(message), arguments), strict=True
        ):
            if answer != argument.tobytes():
                argument[...] = np.frombuffer(answer, argument.dtype).reshape(argument.shape)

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
            answers = [self._process.stdout.read(argument.nbytes) for argument in arguments]
            if sum(map(len, answers)) < sum(argument.nbytes for argument in arguments):
                self.close()
                raise KernelFault(self._log.read_text()[:3000])
            return answers
