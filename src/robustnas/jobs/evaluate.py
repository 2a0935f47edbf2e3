"""Measuring a saved model's accuracy under attack, on a data set."""

from dataclasses import replace
from pathlib import Path

from robustnas.attacks.evaluation import (
    Evaluation,
    default_batch_size,
)
from robustnas.attacks.suites import choose_attacks
from robustnas.core.files import write_atomically
from robustnas.evaluation.streaming import draw_examples, evaluate_split, first_images, weights_digest
from robustnas.execution.resources import Resources
from robustnas.models.sources import ModelSource, labelled_for, open_models
from robustnas.options.base import job
from robustnas.options.evaluate import EvaluateOptions
from robustnas.runs.folder import EXAMPLES, open_run
from robustnas.runs.journal import Journal


@job(EvaluateOptions)
def evaluate_saved(options: EvaluateOptions) -> Evaluation:
    """The `evaluate` command: attack MODEL on the first `images` test images."""
    chosen = choose_attacks(options.attacks, options.suite)
    with Resources(options.device, options.workers).here() as place:
        (loaded,), dataset = open_models(
            [
                ModelSource(
                    options.model, options.weights, options.mean, options.std, options.cells, options.channels
                )
            ],
            options.data,
            options.image_size,
            place,
        )
        split, cautions = first_images(labelled_for(loaded, dataset), options.images)
        settings = {
            "model": weights_digest(loaded.module),
            "images": split.fingerprint(),
            "attacks": list(chosen.items()),
            "batch_size": options.batch_size or default_batch_size(split.image_shape),
        }
        with open_run(options.out, "evaluate", options.identity(settings)) as folder:
            result = evaluate_split(
                loaded.module, split, chosen, place, options.seed, Journal(folder.path), options.batch_size
            )
            result = replace(result, warnings=[*result.warnings, *cautions])
            folder.save_result(result)
            if options.save_examples is not None:
                picture = draw_examples(
                    loaded.module, split, chosen, loaded.classes or dataset.classes, place, options.seed
                )
                for path in (Path(options.save_examples), folder.path / EXAMPLES):
                    write_atomically(path, picture)
    return result
