"""Unpacks zip and tar archives into the cache, and nowhere else."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock

from robustnas.core.errors import UsageError, excerpt, first_line
from robustnas.core.files import cache_folder
from robustnas.core.progress import log
from robustnas.core.seeds import digest

_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(_ENDINGS)


def unpacked(archive: Path) -> Path:
    """A folder with the archive's files. It is made once, and appears only when it is whole."""
    status = archive.stat()
    name = f"{archive.name}-{digest(archive.resolve(), status.st_size, status.st_mtime_ns)[:12]}"
    folder = cache_folder() / "unpacked" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            log.info("Unpacking %s", archive)
            scratch = folder.with_name(f"{name}.partial")
            try:
                scratch.mkdir(exist_ok=True)
                _unpack(archive, scratch)
                scratch.rename(folder)
            except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, RuntimeError) as error:
                raise UsageError(f"{archive} is damaged ({first_line(error)}). Download it again.") from None
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder


def _unpack(archive: Path, folder: Path) -> None:
    for name, size, source in _members(archive):
        relative = PurePosixPath(name.replace("\\", "/"))
        target = folder.joinpath(*relative.parts)
        if relative.is_absolute() or not target.resolve().is_relative_to(folder.resolve()):
            raise UsageError(
                f"{archive} holds {excerpt(name)}, which points outside its folder. Do not trust it."
            )
        if size > shutil.disk_usage(folder).free:
            raise UsageError(
                f"{archive} does not fit in {folder.parent}. Set ROBUSTNAS_CACHE to a larger disk."
            )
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
