"""Several models under one recipe and the same attacks, over one seed or several."""

from collections.abc import Mapping

import numpy as np

from robustnas.attacks.base import Attack
from robustnas.attacks.suites import applicable
from robustnas.core.errors import MeasurementError
from robustnas.core.failures import warn_if_incomplete
from robustnas.core.files import jsonable, write_atomically
from robustnas.core.notices import attributed_to, collecting, warn, with_notices
from robustnas.data.dataset import Dataset
from robustnas.execution.resources import Resources
from robustnas.models.spec import ModelSpec
from robustnas.pipelines.compare.results import CompareResult, Suites, paired_differences, row_of
from robustnas.pipelines.compare.trials import Comparison, Pairing, Trials
from robustnas.pipelines.train import Job
from robustnas.reports.comparison import FORMATS
from robustnas.runs.output import Output
from robustnas.training.fitting import Trainer
from robustnas.training.recipes import Recipe


def compare_models(
    specs: Mapping[str, ModelSpec],
    dataset: Dataset,
    recipe: Recipe,
    attacks: Mapping[str, Attack],
    suites: Suites,
    images: int | None,
    seeds: list[int],
    output: Output,
    resources: Resources,
) -> CompareResult:
    applicable(attacks, dataset.image_shape)  # a missing extra is named before the training
    test, trainer = dataset.test.limited(images), Trainer.of(dataset, recipe, seeds[0])
    jobs, remarks = {}, {}
    for name, spec in specs.items():
        with collecting(forward=False) as notices:
            jobs[name] = Job.of(spec, dataset, trainer)
        remarks[name] = [*notices.notes, *notices.warnings]
    settings = _model_settings(list(jobs.values())) | {"recipe": recipe, "attacks": list(attacks.items())}
    settings |= {"data": dataset.identity(), "class_names": dataset.classes, "images": len(test)}
    with output.or_default("compare", settings).open("compare", settings) as folder:
        trials, pairings = (
            Trials(folder.path, seeds[0]),
            [Pairing(n, s) for s in seeds for n in range(len(jobs))],
        )
        done = trials.run(Comparison(list(jobs.items()), test, attacks), pairings, resources)
        rows = [
            row_of(name, job, [done[Pairing(place, seed)] for seed in seeds], suites, remarks[name])
            for place, (name, job) in enumerate(jobs.items())
        ]
        for row in rows:
            with attributed_to(row.name):
                warn(*row.warnings, *filter(None, [row.failure]))
        warn_if_incomplete(trials.unmeasured)
        result = CompareResult(
            images=len(test),
            rows=rows,
            tables={name: folder.path / f"table{extension}" for name, (extension, _) in FORMATS.items()},
            seeds=seeds,
            differences=paired_differences(rows, suites),
            radii={name: attack.budget_text() for name, attack in attacks.items()},
            suites={name: list(members) for name, members in suites.items()},
            threat=next((each.threat for each in done.values() if each.threat), ""),
            chance=int(np.bincount(test.labels).max()) / len(test),
            unmeasured=trials.unmeasured,
        )
        for name, (_, text_of) in FORMATS.items():
            write_atomically(result.tables[name], text_of(jsonable(with_notices(result))))
        result = folder.save_result(result)
    if all(row.failure for row in rows):
        causes = [f"  {row.name}: {row.failure}" for row in rows]
        retry = ["Repeat the command with the same --out to retry."] if result.unmeasured else []
        raise MeasurementError("\n".join(["Every candidate failed.", *causes, *retry]))
    return result


def _model_settings(jobs: list[Job]) -> dict[str, object]:
    """Names are left out, so that renaming a candidate only rewrites the tables."""
    identities = [dict(job.identity) for job in jobs]
    settings: dict[str, object] = {
        "archs": [identity.pop("arch") for identity in identities],
        "skeletons": [identity.pop("skeleton") for identity in identities],
    }
    return settings | {"models": identities} if any(identities) else settings
