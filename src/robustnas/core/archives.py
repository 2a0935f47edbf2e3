"""Unpacks zip and tar archives into the cache, and nowhere else."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock

from robustnas.core.errors import UsageError, excerpt, first_line
from robustnas.core.files import cache_folder
from robustnas.core.progress import log
from robustnas.core.seeds import digest

ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".txz")
UNPACKED_BYTES = 2**40
UNPACKED_FILES = 20_000_000
EXPANSION = 100
_ALWAYS_ALLOWED_BYTES = 32 * 2**20
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(ARCHIVE_EXTENSIONS)


class Allowance:
    """What `archive` may unpack into `folder`. It is spent before each file is written."""

    def __init__(self, archive: Path, folder: Path) -> None:
        self._archive, self._folder = archive, folder
        self._most = max(EXPANSION * archive.stat().st_size, _ALWAYS_ALLOWED_BYTES)
        self._free = shutil.disk_usage(folder).free
        self._bytes = self._files = 0

    def spend(self, size: int, files: int = 1) -> None:
        self._bytes += size
        self._files += files
        if self._bytes > self._most:
            limit = f"{EXPANSION} times its size"
        elif self._bytes > UNPACKED_BYTES or self._files > UNPACKED_FILES:
            limit = f"{UNPACKED_BYTES / 2**30:,.0f} GiB or {UNPACKED_FILES:,} files"
        elif self._bytes > self._free:
            raise UsageError(
                f"{self._archive} does not fit in {self._folder.parent}. "
                "Set ROBUSTNAS_CACHE to a larger disk."
            )
        else:
            return
        raise UsageError(
            f"{self._archive} unpacks to more than the limit of {limit}. "
            "If you trust it, unpack it yourself and give the folder."
        )


def made_once(source: Path, fill: Callable[[Path], None], *details: str) -> Path:
    """A cache folder that one process fills from the file `source`. It appears only when it is whole."""
    status = source.stat()
    name = f"{source.name}-{digest(source.resolve(), status.st_size, status.st_mtime_ns, *details)[:12]}"
    folder = cache_folder() / "unpacked" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            log.info("Unpacking %s", source)
            scratch = folder.with_name(f"{name}.partial")
            try:
                scratch.mkdir(exist_ok=True)
                fill(scratch)
                scratch.rename(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder


def unpacked(archive: Path) -> Path:
    """A folder with the archive's files."""
    try:
        return made_once(archive, lambda folder: _unpack(archive, folder))
    except _DAMAGE as error:
        raise UsageError(f"{archive} is damaged ({first_line(error)}). Download it again.") from None


def _unpack(archive: Path, folder: Path) -> None:
    if archive.suffix.lower() == ".zip":  # its directory tells the whole size, so nothing need be written
        with zipfile.ZipFile(archive) as zipped:
            sizes = [entry.file_size for entry in zipped.infolist()]
        Allowance(archive, folder).spend(sum(sizes), len(sizes))
    allowance = Allowance(archive, folder)
    for name, size, source in _members(archive):
        relative = PurePosixPath(name.replace("\\", "/"))
        target = folder.joinpath(*relative.parts)
        if relative.is_absolute() or not target.resolve().is_relative_to(folder.resolve()):
            raise UsageError(
                f"{archive} holds {excerpt(name)}, which points outside its folder. Do not trust it."
            )
        allowance.spend(size)
        target.parent.mkdir(parents=True, exist_ok=True)
        with source, target.open("wb") as file:
            shutil.copyfileobj(source, file)


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Regular files only: links and devices are never recreated."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, entry.file_size, zipped.open(entry)
    else:
        with tarfile.open(archive) as tarred:
            for member in tarred:
                if member.isfile() and (source := tarred.extractfile(member)):
                    yield member.name, member.size, source
