"""Atomic file writes: a failure leaves the existing file unchanged."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from catglm.errors import CatglmError, MissingPathError


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block succeeds.

    A symbolic link is followed, and a file that is replaced keeps its permissions.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise CatglmError(f"path must be a str or os.PathLike, not {type(path).__name__}.")
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise MissingPathError(f"Cannot write {path}: directory {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise CatglmError(f"Cannot write {path}: it is a directory or a device, not a file.")
    # Unlike mkstemp, a temporary directory gives the file the umask's permissions.
    with tempfile.TemporaryDirectory(prefix=".catglm-", dir=target.parent) as directory:
        temporary = Path(directory, target.name)
        yield temporary
        with temporary.open("rb+") as stream:
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
