"""Reads text files in any common encoding, and writes files atomically."""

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

# With other code pages to choose from, the detector would guess wrongly for short files.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)


def read_text(path: Path) -> str:
    """Read a text file that a person or another tool saved.

    The file may be UTF-8, UTF-16 or UTF-32, with or without a BOM, or Windows-1252.

    Args:
        path: The file to read.

    Returns:
        The text, without a BOM and with Unix line endings.

    Raises:
        InputError: The file cannot be read, is larger than 16 MiB, or is not text.
    """
    return decode(read_bytes(path), path).replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path) -> bytes:
    """Read a whole file, and raise `InputError` if it is unreadable or over the size limit."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES // 1024**2} MiB.")
    return data


def decode(data: bytes, path: Path) -> str:
    """Decode the contents of the file at `path`, and refuse them if they are not text."""
    data = data.removeprefix(codecs.BOM_UTF8)
    text = data.decode(detect_encoding(data), errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file.", remedy="Save it as UTF-8.")
    return text.lstrip("\ufeff")


def detect_encoding(head: bytes) -> str:
    """Return the encoding of a text file, given all of it or its first bytes.

    UTF-16 and UTF-32 are recognised by their byte order mark (BOM) or, from about ten characters
    on, without one. Other text is UTF-8 if it is valid as such, and Windows-1252 if not.

    Args:
        head: The start of the file. If that is only a part, its length must be a multiple of 4.
            It may end in the middle of a character, unless that is its only non-ASCII one.

    Returns:
        `utf-8`, `cp1252`, `utf-16-le`, `utf-16-be`, `utf-32-le` or `utf-32-be`. Each can decode a
        piece from the middle of the file, and each leaves a BOM in the text as U+FEFF.
    """
    # Nearly every command reads a UTF-8 config file, and should not wait for the detector to load.
    with suppress(UnicodeDecodeError):
        if "\0" not in head.decode():
            return "utf-8"
    import chardet

    detected = chardet.detect(
        head, max_bytes=len(head), include_encodings=_ENCODINGS, compat_names=False
    )
    name = detected["encoding"] or "cp1252"
    if name in ("utf-16", "utf-32"):  # These two names leave the byte order to the BOM.
        return f"{name}-le" if head.startswith(codecs.BOM_LE) else f"{name}-be"
    return "utf-8" if name in ("ascii", "utf-8-sig") else name


@contextmanager
def atomic_write(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[Path]:
    """Write a file through a temporary one, which replaces it only if the block succeeds.

    A symbolic link is followed, an existing file keeps its permissions, and missing folders are
    created. A device or a pipe is written to directly.

    Args:
        path: The file to write.
        private: Whether a new file is readable by its owner only.
        durable: Whether to flush the file to disk. Skipping that is much quicker, but a power cut
            may then lose the file.

    Yields:
        The path that the block should write to.

    Raises:
        InputError: `path` is a folder.
        HiveError: The file cannot be written.
    """
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".{secrets.token_hex(6)}.tmp"
    try:
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        if path.exists() and not path.is_file():
            yield path
            return
        with suppress(FileExistsError):  # If a file is in the way, `touch` raises a clearer error.
            target.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch(0o600 if private else 0o666, exist_ok=False)
        try:
            if target.is_file():
                shutil.copymode(target, temporary)
            yield temporary
            if durable:
                with temporary.open("rb") as file:
                    os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise HiveError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that keeps other hive processes from changing `path` during the block."""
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
