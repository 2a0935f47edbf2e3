"""Several architectures under one recipe and the same attacks, over one seed or several."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from robustnas.attacks.base import Attack
from robustnas.attacks.norms import DEFAULT_EPS
from robustnas.attacks.suites import applicable, choose_attacks
from robustnas.comparing.entrants import at_sizes, read_entrants
from robustnas.comparing.results import CompareResult as CompareResult
from robustnas.comparing.results import entrant_row, paired_differences
from robustnas.comparing.trials import Contest, Pairing, Trials
from robustnas.core.errors import MeasurementError
from robustnas.core.failures import incomplete_warnings
from robustnas.core.files import jsonable, write_atomically
from robustnas.core.settings import split_names
from robustnas.data.loading import load_data
from robustnas.evaluation.streaming import first_images
from robustnas.execution.resources import Resources
from robustnas.jobs.former_folder import former_folder
from robustnas.models.trainable import Trainable
from robustnas.options.base import job
from robustnas.options.compare import CompareOptions
from robustnas.reports.comparison import FORMATS
from robustnas.runs.folder import MANIFEST, RunFolder, default_folder, open_run
from robustnas.training.fitting import Fitter
from robustnas.training.recipes import load_recipe


@job(CompareOptions)
def compare(options: CompareOptions) -> CompareResult:
    """Train each entrant with each seed, attack it, and write the table as Markdown, CSV and LaTeX.

    Returns:
        A row for each entrant, the paired `differences`, and the paths of the `tables`.

    Raises:
        MeasurementError: If every entrant failed.

    Example:
        >>> entrants = {"ours": "runs/search", "narrow": "small-resnet:channels=8"}
        >>> result = robustnas.compare(entrants, seeds=3, suite="quick,comprehensive", out="runs/table")
        >>> result.differences[0].intervals["pgd-linf"]
    """
    entrants, resources = (
        read_entrants(options.archs),
        Resources(options.device, options.workers, options.ray),
    )
    recipe = load_recipe(options.recipe, epochs=options.epochs, eps=options.eps)
    eps = recipe.eps if options.eps is not None or recipe.eps != DEFAULT_EPS else None
    warnings: list[str] = []
    if _made_by_first_release(options.out):  # it resized every entrant, and ignored the recipe's radius
        entrants = [each.sized(options.cells, options.channels) for each in entrants]
        eps = None if options.eps is None else eps
    else:
        entrants, warnings = at_sizes(entrants, options.cells, options.channels)
    attacks, suites = _attacks(options, eps)

    dataset = load_data(options.data, image_size=options.image_size, out=options.out)
    applicable(attacks, dataset.image_shape)  # a missing extra is named before the training
    test, cautions = first_images(dataset.test, options.images)
    models = [Trainable.of(each.start, dataset) for each in entrants]
    fitter = Fitter.of(dataset, models[0].card.skeleton, recipe, options.seed)
    models = [model.normalised(fitter.blank_card.mean, fitter.blank_card.std) for model in models]
    for model in models:
        if not model.outside:
            replace(fitter, blank_card=model.card).card(model.name)  # refuses a disconnected network
    contest = Contest(
        [(e.name, model) for e, model in zip(entrants, models, strict=True)], fitter, test, attacks
    )

    settings = _model_settings(models) | {"recipe": recipe, "attacks": list(attacks.items())}
    settings = options.identity(settings | {"data": dataset.identity(), "images": len(test)})
    if options.out is None and (former := former_folder("compare", settings, dataset)):
        return compare(**replace(options, out=former).values())
    seeds = list(range(options.seed, options.seed + options.seeds))
    with open_run(options.out or default_folder("compare", settings), "compare", settings) as folder:
        journal = Trials(folder.path, options.seed)
        pairings = [Pairing(number, seed) for seed in seeds for number in range(len(models))]
        trials = journal.run(contest, pairings, resources)
        rows = [
            entrant_row(name, model, [trials[Pairing(number, seed)] for seed in seeds], suites)
            for number, (name, model) in enumerate(contest.entrants)
        ]
        warnings += [f"{row.name}: {text}" for row in rows for text in (*row.warnings, row.failure) if text]
        result = CompareResult(
            images=len(test),
            rows=rows,
            tables={name: folder.path / f"table{ending}" for name, (ending, _) in FORMATS.items()},
            warnings=[*dataset.warnings, *warnings, *cautions, *incomplete_warnings(journal.unmeasured)],
            seeds=seeds,
            differences=paired_differences(rows, suites),
            radii={name: attack.budget_text() for name, attack in attacks.items()},
            suites=suites,
            chance=int(np.bincount(test.labels).max()) / len(test),
            unmeasured=journal.unmeasured,
        )
        for name, (_, text_of) in FORMATS.items():
            write_atomically(result.tables[name], text_of(jsonable(result)))
        folder.save_result(result)
    if all(row.failure for row in rows):
        causes = [f"  {row.name}: {row.failure}" for row in rows]
        raise MeasurementError(
            "\n".join(["Every entrant failed.", *causes, *incomplete_warnings(result.unmeasured)])
        )
    return result


def _made_by_first_release(out: str | Path | None) -> bool:
    return (
        out is not None and (Path(out) / MANIFEST).is_file() and not RunFolder.read(Path(out)).has_checksums
    )


def _attacks(options: CompareOptions, eps: float | None) -> tuple[dict[str, Attack], dict[str, list[str]]]:
    """The attacks, and the names of each suite's. One that two suites share is run once."""
    if options.suite is None:
        return choose_attacks(options.attacks, None, eps=eps), {}
    suites = {
        suite: choose_attacks(options.attacks, suite, eps=eps)
        for suite in split_names(options.suite, "suite")
    }
    attacks = {name: attack for chosen in suites.values() for name, attack in chosen.items()}
    return attacks, {suite: list(chosen) for suite, chosen in suites.items()}


def _model_settings(models: list[Trainable]) -> dict[str, object]:
    """Names are left out, so that renaming an entrant only rewrites the tables."""
    identities = [model.identity() for model in models]
    settings: dict[str, object] = {
        "archs": [identity.pop("arch") for identity in identities],
        "skeletons": [identity.pop("skeleton") for identity in identities],
    }
    return settings | {"models": identities} if any(identities) else settings
