"""Where a pipeline puts its results."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from robustnas.core.notices import collecting
from robustnas.runs.folder import RunFolder, default_folder, open_run


@dataclass(frozen=True)
class Output:
    """A run folder that is yet to be created or resumed."""

    path: Path | None = None
    """None for a temporary one."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """What ties the folder, besides the settings that the pipeline resolves."""
    write_config: Callable[[Path], None] | None = None
    force: bool = False
    """Whether a new folder may replace files that it finds there."""

    @property
    def is_new(self) -> bool:
        return RunFolder.find(self.path) is None

    @property
    def reader(self) -> str | None:
        """The data reader that the folder is tied to, if it is not the current one."""
        folder = RunFolder.find(self.path)
        return None if folder is None else folder.manifest.get("reader")

    def collecting(self) -> AbstractContextManager[object]:
        """A stage has warnings of its own. A command's folder stores all that the command returns."""
        return collecting() if self.write_config is None else nullcontext()

    def or_default(self, name: str, settings: Mapping[str, object]) -> "Output":
        """With a path, which is named after the settings unless one was given."""
        return replace(self, path=self.path or default_folder(name, {**self.settings, **settings}))

    @contextmanager
    def open(
        self, kind: str, settings: Mapping[str, object], *, growing: Collection[str] = ()
    ) -> Iterator[RunFolder]:
        with open_run(
            self.path, kind, {**self.settings, **settings}, growing=growing, force=self.force
        ) as folder:
            if self.path is not None and self.write_config is not None:
                self.write_config(folder.path)
            yield folder
