"""Reading the files that people edit, and writing files that are never left half done."""

import codecs
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hive.core import paths
from hive.core.errors import HiveError, InputError

MAX_TEXT_BYTES = 16 * 1024**2
LOCK_TIMEOUT_S = 30


def read_text(path: Path) -> str:
    """A file that someone edited: UTF-8 or UTF-16 with any BOM, else Windows-1252; any newlines."""
    return decode(read_bytes(path), path).replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES // 1024**2} MiB.")
    return data


def decode(data: bytes, path: Path) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8")
        except UnicodeDecodeError:
            text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file.", remedy="Save it as UTF-8.")
    return text.lstrip("\ufeff")


@contextmanager
def atomic_write(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[Path]:
    """Give a draft to write, which takes the place of `path` only if the block ends well.

    A symbolic link is followed, and an existing file keeps its permissions. A new file is for its
    owner alone if `private`. Unless `durable`, a power cut may lose it, and it is much quicker.
    A device or a pipe is written to as it is.
    """
    real = Path(os.path.realpath(path))
    draft = real.parent / f".{secrets.token_hex(6)}.tmp"
    try:
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        if path.exists() and not path.is_file():
            yield path
            return
        with suppress(FileExistsError):  # The next line has a better word for a file in the way.
            real.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600 if private else 0o666, exist_ok=False)
        try:
            if real.is_file():
                shutil.copymode(real, draft)
            yield draft
            if durable:
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise HiveError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other hive processes from changing `path` meanwhile."""
    import filelock

    # The lock lives apart from the file, so that nothing is left in ~/.ssh or a dotfiles folder.
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    lock = filelock.FileLock(paths.cache_dir() / "locks" / name, timeout=LOCK_TIMEOUT_S)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise HiveError(f"Another hive process is still changing {path}.") from None
    except OSError as error:
        raise HiveError(f"Cannot write {error.filename}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
