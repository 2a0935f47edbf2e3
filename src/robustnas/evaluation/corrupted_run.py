"""What `evaluate` does when its data is CIFAR-10-C or CIFAR-100-C."""

from dataclasses import replace

from robustnas.attacks.evaluation import Evaluation
from robustnas.core.errors import UsageError
from robustnas.evaluation.corrupted_files import CorruptedFiles
from robustnas.evaluation.corrupted_set import choose_published, evaluate_published
from robustnas.execution.resources import Resources
from robustnas.models.labels import labelling
from robustnas.models.sources import ModelSource
from robustnas.options.evaluate import EvaluateOptions
from robustnas.runs.folder import open_run
from robustnas.runs.journal import Journal

_NOT_TAKEN = ("split", "image_size", "source", "save_examples")


def evaluate_on_files(files: CorruptedFiles, source: ModelSource, options: EvaluateOptions) -> Evaluation:
    attacks = choose_published(files, options.attacks, options.suite, options.eps)
    for name in _NOT_TAKEN:
        if getattr(options, name) is not None:
            raise UsageError(f"{files.name} is used as published. Leave out --{name.replace('_', '-')}.")
    dataset = files.dataset()
    with Resources(options.device, options.workers).here() as device:
        model = source.for_data(dataset, device)
        if model.image_shape not in (None, dataset.image_shape):
            raise UsageError(
                f"{source.label} takes images of {model.image_shape}, but those of {files.name} are "
                f"{dataset.image_shape}. Give its own --data with --suite corruptions."
            )
        labels = labelling(model, dataset)
        settings = {"model": model.identity(), "corrupted": files.name, "attacks": list(attacks.items())}
        with open_run(options.out, "evaluate", options.identity(settings), growing=["attacks"]) as folder:
            result = evaluate_published(
                model.module,
                files,
                labels.split.labels,
                attacks,
                device,
                options.seed,
                Journal(folder.path),
                options.batch_size,
                images=options.images,
                classes=labels.classes,
            )
            notes = [*model.notes, *labels.notes, *result.notes]
            result = replace(
                result, notes=notes, warnings=[*model.warnings, *labels.warnings, *result.warnings]
            )
            folder.save_result(result)
    return result
