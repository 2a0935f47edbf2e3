"""The run folder: its settings, its lock and its result. docs/run-folders.md describes the format."""

import json
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from robustnas.core.errors import UsageError, excerpt, some
from robustnas.core.files import PARTIAL_PREFIX, jsonable, write_json
from robustnas.core.seeds import digest
from robustnas.core.version import versions

FORMAT = 1
MANIFEST = "run.json"
RESULT = "result.json"
JOURNAL = "journal.jsonl"
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"
REPORT = "report.html"
EXAMPLES = "examples.png"
_OUR_FILES = (RESULT, JOURNAL, MODEL, CHECKPOINT, REPORT, EXAMPLES)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise UsageError(f"{path} is damaged. Restore it, or use another folder.")
    return content


@dataclass(frozen=True)
class RunFolder:
    path: Path
    kind: str
    settings: dict[str, Any]
    manifest: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "RunFolder":
        if not (path / MANIFEST).is_file():
            raise UsageError(
                f"{path} is not a run folder: it has no {MANIFEST}. Give a command's --out folder."
            )
        manifest = _read_json(path / MANIFEST)
        if not (isinstance(manifest.get("format"), int) and {"kind", "settings"} <= manifest.keys()):
            raise UsageError(f"{path / MANIFEST} was not written by robustnas. Use another folder.")
        if manifest["format"] > FORMAT:
            raise UsageError(
                f"{path} has format {manifest['format']}, from a newer release. Upgrade robustnas."
            )
        return cls(path, manifest["kind"], manifest["settings"], manifest)

    @property
    def identity(self) -> str:
        """A digest of the settings that the folder was started with, which its journals repeat."""
        return str(self.manifest.get("identity") or digest(self.kind, self.settings)[:16])

    @property
    def has_checksums(self) -> bool:
        """False for a folder that release 0.1 started."""
        return bool(self.manifest.get("checksums"))

    def result(self) -> dict[str, Any] | None:
        """What the command returned, if it has finished."""
        return _read_json(self.path / RESULT) if (self.path / RESULT).exists() else None

    def save_result(self, result: object) -> None:
        write_json(self.path / RESULT, result)

    def stage(self, name: str) -> "RunFolder | None":
        """The run folder that one stage of this run wrote inside it."""
        return RunFolder.read(self.path / name) if (self.path / name / MANIFEST).exists() else None


def default_folder(name: str, settings: Mapping[str, object]) -> Path:
    """Named after the settings, so that repeating a command resumes it and changing one never clashes."""
    return Path("runs") / f"{name}-{digest(jsonable(settings))[:6]}"


@contextmanager
def open_run(out: str | Path | None, kind: str, settings: Mapping[str, object]) -> Iterator[RunFolder]:
    """Create or resume the folder `out`, and hold its lock. Without `out`, the folder is temporary."""
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        if path.exists() and not path.is_dir():
            raise UsageError(f"{path} is a file. Give a folder as --out.")
        path.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(path / ".lock", timeout=0))
        except Timeout:
            raise UsageError(
                f"Another process is using {path}. Wait for it, or choose another --out."
            ) from None
        if is_new := not (path / MANIFEST).exists():
            if taken := [name for name in _OUR_FILES if (path / name).exists()]:
                raise UsageError(
                    f"{path} is not a run folder, but holds {some(taken)}. Choose another --out."
                )
            manifest = {"format": FORMAT, "kind": kind, "settings": settings, "checksums": True}
            manifest["identity"] = digest(kind, jsonable(settings))[:16]
            write_json(path / MANIFEST, {**manifest, "command": _command(), "versions": versions()})
        folder = RunFolder.read(path)
        _refuse_other_settings(folder, kind, jsonable(settings))
        for leftover in path.glob(f"{PARTIAL_PREFIX}*"):
            leftover.unlink()
        try:
            yield folder
        except UsageError:
            # A mistake found before any work must not tie the folder to the mistaken settings.
            if is_new and not any(file.name in _OUR_FILES for file in path.rglob("*")):
                (path / MANIFEST).unlink()
            raise


def _command() -> str | None:
    program = Path(sys.argv[0]) if sys.argv else Path()
    ours = program.stem == "robustnas" or program.parts[-2:] == ("robustnas", "__main__.py")
    return shlex.join(["robustnas", *sys.argv[1:]]) if ours else None


def _differences(stored: Any, given: Any, name: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(given, dict):
        # A setting that the folder lacks was added by a later release, so it cannot conflict.
        for key in stored:
            yield from _differences(stored[key], given.get(key), f"{name}.{key}".lstrip("."))
    elif isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given):
        for pair in zip(stored, given, strict=True):
            yield from _differences(*pair, name)
    elif stored != given:
        yield f"{name} is {excerpt(stored)} there and {excerpt(given)} now"


def _refuse_other_settings(folder: RunFolder, kind: str, settings: dict[str, Any]) -> None:
    if folder.kind != kind:
        raise UsageError(f"{folder.path} holds the results of `{folder.kind}`. Choose another --out.")
    if differences := list(_differences(folder.settings, settings, "")):
        raise UsageError(
            f"{folder.path} was started with other settings: {some(differences, 3)}. "
            "Repeat those settings to resume it, or choose another --out."
        )
