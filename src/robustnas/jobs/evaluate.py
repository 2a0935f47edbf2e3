"""Measuring a saved model's accuracy under attack, on a data set."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from robustnas.attacks.evaluation import Evaluation, default_batch_size
from robustnas.attacks.suites import choose_attacks
from robustnas.core.errors import UsageError
from robustnas.core.files import write_atomically
from robustnas.evaluation.corrupted_files import CorruptedFiles
from robustnas.evaluation.corrupted_run import evaluate_on_files
from robustnas.evaluation.shipped import attacks_for_onnx, labelled, linked_source, source_warnings
from robustnas.evaluation.streaming import draw_examples, evaluate_split, first_images, weights_digest
from robustnas.execution.resources import Resources
from robustnas.models.labels import labelling
from robustnas.models.sources import ModelSource, open_models, whole_model
from robustnas.options.base import job
from robustnas.options.evaluate import EvaluateOptions
from robustnas.runs.folder import EXAMPLES, open_run
from robustnas.runs.identity import UNKNOWN
from robustnas.runs.journal import Journal

_COMPARED_IMAGES = 32


@dataclass(frozen=True)
class SavedEvaluation(Evaluation):
    data: str = ""
    split: str = "test"
    """Where the images came from: train, validation, test or all."""
    left_out: int = 0
    """How many pictures were passed over because the model trained or validated on them."""


@job(EvaluateOptions)
def evaluate_saved(options: EvaluateOptions) -> SavedEvaluation:
    """The `evaluate` command: attack a saved model on test images that it has not seen.

    An ONNX file has no gradients. It gets the attacks that need none, and the others are made on its
    `source` and labelled as transferred.

    Example:
        result = robustnas.evaluate_saved("runs/photos", ["clean", "apgd-ce"], eps="4/255", images=500)
        print(result.accuracy["apgd-ce"])
    """
    sources, is_onnx = _sources(options)
    if files := CorruptedFiles.find(options.data):
        return SavedEvaluation(**vars(evaluate_on_files(files, sources[0], options)), data=files.name)
    if is_onnx:
        attacks = attacks_for_onnx(options.attacks, options.suite, options.eps, has_source=len(sources) > 1)
    else:
        attacks = choose_attacks(options.attacks, options.suite, eps=options.eps, eps_must_act=True)
    with Resources(options.device, options.workers).here() as device:
        models, dataset = open_models(
            sources,
            options.data,
            options.image_size,
            device,
            split=options.split,
            images=options.images,
            out=options.out,
        )
        model, surrogate = models[0], models[1].module if len(models) > 1 else None
        labels = labelling(model, dataset)
        split, cautions = first_images(labels.split, options.images)
        if surrogate is not None:
            cautions += source_warnings(
                model, models[1], split.subset(slice(_COMPARED_IMAGES)).tensors(device)[0]
            )
        elif is_onnx and model.record and dataset.split == "all":
            cautions.append(
                "An ONNX file does not record its training pictures. If any is among these, the figures are "
                "too high: give the exported run as --source to leave them out."
            )
        settings = {
            "model": weights_digest(model.module),
            "model_code": [each.code for each in models],
            "source": None if surrogate is None else weights_digest(surrogate),
            "images": split.fingerprint(),
            "attacks": list(attacks.items()),
            "batch_size": options.batch_size or default_batch_size(split.image_shape),
        }
        identity, unrecorded = options.identity(settings), {"model_code": UNKNOWN}
        with open_run(
            options.out, "evaluate", identity, growing=["attacks"], old_defaults=unrecorded
        ) as folder:
            result = evaluate_split(
                model.module,
                split,
                attacks,
                device,
                options.seed,
                Journal(folder.path),
                options.batch_size,
                classes=labels.classes,
                source=surrogate,
            )
            if is_onnx:
                result = labelled(result, attacks, None if surrogate is None else sources[1].label)
            notes = [*model.notes, *labels.notes, *result.notes]
            warnings = [*model.warnings, *labels.warnings, *result.warnings, *cautions, *dataset.warnings]
            result = SavedEvaluation(
                **vars(replace(result, notes=notes, warnings=warnings)),
                data=dataset.name,
                split=dataset.split,
                left_out=dataset.left_out,
            )
            folder.save_result(result)
            if options.save_examples is not None:
                picture = draw_examples(
                    model.module, split, attacks, labels.classes, device, options.seed, source=surrogate
                )
                for path in (Path(options.save_examples), folder.path / EXAMPLES):
                    write_atomically(path, picture)
    return result


def _sources(options: EvaluateOptions) -> tuple[list[ModelSource], bool]:
    """The model, then the source of an ONNX file if it has one; and whether it is an ONNX file."""
    given = ModelSource(
        options.model,
        options.weights,
        options.mean,
        options.std,
        options.cells,
        options.channels,
        options.classes,
        takes_onnx=True,
    )
    file = given.file()
    if file is None or file.suffix.lower() != ".onnx":
        if options.source is not None:
            raise UsageError("--source is for ONNX files. To transfer between other models, use `transfer`.")
        return [given], False
    bare = ModelSource(file, classes=options.classes, takes_onnx=True)
    shipped = whole_model(bare, torch.device("cpu"))
    if options.source is None:
        linked = linked_source(file, shipped.source)
        if not linked and options.data is None and shipped.record and not shipped.record.location:
            raise UsageError(f"{file} does not name its data. Give --data, or the exported run as --source.")
        return [given] if linked is None else [given, ModelSource(linked)], True
    # The options describe the source. An ONNX file made elsewhere shares its normalisation.
    bare = bare if shipped.normalises else replace(bare, mean=options.mean, std=options.std)
    return [bare, replace(given, name=options.source, takes_onnx=False)], True
