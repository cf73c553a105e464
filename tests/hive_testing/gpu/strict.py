"""A CuPy made of NumPy, which refuses whatever would copy to or from the host unasked.

CuPy itself allows some of that, such as `float(array)`, and silently waits for the device. Only
`asarray` and `.get()` cross here. Every call is noted, for a test to try on CuPy's signatures.
"""

from functools import partial, partialmethod
from types import ModuleType, SimpleNamespace

import numpy as np

FUNCTIONS = """abs arange argmax argsort ascontiguousarray bincount broadcast_to concatenate cumsum
    einsum exp frexp full isfinite ldexp log log1p matmul maximum minimum multiply ones outer
    searchsorted sqrt square stack subtract take_along_axis tanh where zeros"""
METHODS = "all any argmax argmin astype copy max mean min ravel reshape sum transpose"
ARITHMETIC = "add sub mul truediv floordiv pow matmul and or xor rshift"

calls = set()
"""(name, number of positional arguments, keywords)"""


class HiddenCopy(BaseException):
    """An implicit copy to or from the host. As a BaseException, the product cannot catch it."""


class ndarray:  # noqa: N801 - CuPy's name
    __array_ufunc__ = None
    __hash__ = None
    downloads = []  # noqa: RUF012 - the size of each, across all arrays

    def __init__(self, values):
        self._values = values

    def get(self):
        self.downloads.append(self._values.size)
        return self._values.copy()

    def __len__(self):
        return len(self._values)

    def __getitem__(self, key):
        return _wrap(self._values[_index(key)])

    def __setitem__(self, key, value):
        self._values[_index(key)] = _unwrap(value)

    def _method(self, name, *arguments, **options):
        return _call(f"ndarray.{name}", getattr(np.ndarray, name), self, *arguments, **options)

    def _refuse(self, what, *_, **__):
        raise HiddenCopy(f"{what} would copy a GPU's array to the host")


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise HiddenCopy("a host array was used with a GPU's")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value._values if isinstance(value, ndarray) else value


def _index(key):
    for part in key if isinstance(key, tuple) else [key]:
        if isinstance(part, list) or (isinstance(part, ndarray) and part.dtype == bool):
            raise HiddenCopy("a list or a mask as an index would involve the host")
    return _unwrap(key)


def _call(name, function, *arguments, **options):
    calls.add((name, len(arguments), tuple(options)))
    with np.errstate(all="ignore"):
        return _wrap(function(*_unwrap(arguments), **{k: _unwrap(v) for k, v in options.items()}))


def _complete_ndarray():
    operators = [f"{side}{name}" for name in ARITHMETIC.split() for side in ("", "r", "i")]
    operators += ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]
    for name in (*METHODS.split(), *(f"__{name}__" for name in operators)):
        setattr(ndarray, name, partialmethod(ndarray._method, name))
    for name in ("array", "bool", "float", "int", "index", "iter"):
        setattr(ndarray, f"__{name}__", partialmethod(ndarray._refuse, f"__{name}__"))
    for name in ("shape", "dtype", "ndim", "size", "nbytes", "T"):
        setattr(ndarray, name, property(lambda self, name=name: _wrap(getattr(self._values, name))))


_complete_ndarray()


def _asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values.astype(dtype or values.dtype, copy=False)
    return ndarray(np.array(values, dtype))


def _empty(shape, dtype=float):
    """Return an array of conspicuous values, so that reading it before writing is noticed."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else -(2**30), dtype)


def _launch(runner, name, grid, block, arguments):
    assert name in runner.names
    assert all(isinstance(argument, ndarray | np.generic) for argument in arguments)
    values = _unwrap(arguments)
    assert all(argument.flags.c_contiguous for argument in values)
    runner.launch(name, *grid, *block, values)


def cupy(runner):
    """Return a stand-in for CuPy to put in `sys.modules`. Tests may change its `free_bytes`."""
    module = ModuleType("cupy")
    for name in FUNCTIONS.split():
        setattr(module, name, partial(_call, name, getattr(np, name)))
    module.ndarray, module.asarray = ndarray, _asarray
    module.empty = partial(_call, "empty", _empty)
    module.linalg = SimpleNamespace(qr=partial(_call, "linalg.qr", np.linalg.qr))
    module.free_bytes = module.total_bytes = 2**30
    runtime = SimpleNamespace(memGetInfo=lambda: (module.free_bytes, module.total_bytes))
    module.cuda = SimpleNamespace(runtime=runtime)
    pool = SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)
    module.get_default_memory_pool = lambda: pool

    def raw_module(*, code, options, name_expressions):
        assert (code, name_expressions) == (runner.source, runner.names)
        return SimpleNamespace(get_function=lambda name: partial(_launch, runner, name))

    module.RawModule = raw_module
    return module
