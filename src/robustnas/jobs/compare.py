"""Several architectures under one recipe and one suite."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from robustnas.attacks.base import Attack
from robustnas.attacks.suites import choose_attacks
from robustnas.core.errors import UsageError
from robustnas.core.files import jsonable, write_atomically
from robustnas.core.progress import progress
from robustnas.data.dataset import Split
from robustnas.data.loading import load_data
from robustnas.evaluation.streaming import evaluate_split, first_images
from robustnas.execution.pool import Lost
from robustnas.execution.resources import Resources
from robustnas.models.architectures import resolve_archs, skeleton_for
from robustnas.options.base import job
from robustnas.options.compare import CompareOptions
from robustnas.proxies.scoring import failure_cause
from robustnas.reports.comparison import FORMATS
from robustnas.runs.folder import CHECKPOINT, MODEL, default_folder, open_run
from robustnas.runs.journal import Journal
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.spaces.saved import model_bytes
from robustnas.training.fitting import Fitter
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import load_recipe


@dataclass(frozen=True)
class CompareRow:
    name: str
    arch: str
    params: int
    macs: int
    model: str | None = None
    accuracy: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    mean: float | None = None
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None


@dataclass(frozen=True)
class CompareResult:
    images: int
    rows: list[CompareRow]
    tables: dict[str, Path]
    """The paper-style table in each format."""
    warnings: list[str]
    radii: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Contest:
    """Trains and attacks one entrant, anywhere. The model comes back as bytes, since disks may differ."""

    fitter: Fitter
    test: Split
    attacks: dict[str, Attack]

    def __call__(
        self, item: tuple[CompareRow, Skeleton, Path | None], device: torch.device
    ) -> tuple[CompareRow, bytes]:
        row, skeleton, checkpoint = item
        fitter = replace(self.fitter, blank_card=replace(self.fitter.blank_card, skeleton=skeleton))
        try:
            network, history = fitter.fit(row.arch, Ranks(device), checkpoint, f"Training {row.name[:30]}")
            result = evaluate_split(network, self.test, self.attacks, device, fitter.seed)
        except OSError:
            raise
        except Exception as error:
            return replace(row, failure=failure_cause(error)), b""
        warnings = [*history.warnings, *result.warnings, *result.notes]
        row = replace(row, accuracy=result.accuracy, intervals=jsonable(result.intervals), mean=result.mean)
        return replace(row, warnings=warnings), model_bytes(network, fitter.card(row.arch))


@job(CompareOptions)
def compare(options: CompareOptions) -> CompareResult:
    """Train each architecture, attack it, and write the table as Markdown, CSV and LaTeX."""
    texts, chosen = resolve_archs(options.archs), choose_attacks(options.attacks, options.suite)
    if not texts:
        raise UsageError("Give at least one architecture.")
    resources, training = (
        Resources(options.device, options.workers, options.ray),
        load_recipe(options.recipe, epochs=options.epochs),
    )
    dataset = load_data(options.data, image_size=options.image_size)
    skeletons = [skeleton_for(arch, dataset, options.cells, options.channels) for arch in options.archs]
    test = first_images(dataset.test, options.images)[0]
    fitter = Fitter.of(dataset, skeletons[0], training, options.seed)
    entrants = [
        CompareRow(str(name), fitter.card(text).arch, *cost_of(text, skeleton)[:2])
        for name, text, skeleton in zip(options.archs, texts, skeletons, strict=True)
    ]
    contest = (
        _Contest(fitter.portable(), test.in_memory(), chosen)
        if options.ray
        else _Contest(fitter, test, chosen)
    )
    settings: dict[str, object] = {
        "archs": texts,
        "skeletons": skeletons,
        "recipe": training,
        "attacks": list(chosen.items()),
    }
    settings = options.identity(settings | {"data": dataset.identity(), "images": len(test)})
    with open_run(options.out or default_folder("compare", settings), "compare", settings) as folder:
        journal, homes = Journal(folder.path), [folder.path / f"model-{n + 1}" for n in range(len(texts))]
        rows = {record["place"]: CompareRow(**record["row"]) for record in journal.records()}
        missing = [place for place in range(len(texts)) if place not in rows]
        items = [(entrants[n], skeletons[n], None if options.ray else homes[n] / CHECKPOINT) for n in missing]
        with (
            resources.pool(contest, len(items), wide=True) as pool,
            progress("Comparing", len(texts), len(rows)) as advance,
        ):
            for turn, answer in pool.map(items):
                place = missing[turn]
                row, content = (
                    (replace(entrants[place], failure=answer.cause), b"")
                    if isinstance(answer, Lost)
                    else answer
                )
                if content:
                    write_atomically(homes[place] / MODEL, content)
                rows[place] = replace(row, model=str(homes[place] / MODEL) if content else None)
                journal.append({"place": place, "row": rows[place]})
                advance(1)
        ordered = [rows[place] for place in sorted(rows)]
        paths = {name: folder.path / f"table{ending}" for name, (ending, _) in FORMATS.items()}
        warnings = [f"{row.name}: {text}" for row in ordered for text in (*row.warnings, row.failure) if text]
        result = CompareResult(
            len(test), ordered, paths, warnings, {n: a.budget_text() for n, a in chosen.items()}
        )
        for name, path in result.tables.items():
            write_atomically(path, FORMATS[name][1](jsonable(result)))
        folder.save_result(result)
    return result
