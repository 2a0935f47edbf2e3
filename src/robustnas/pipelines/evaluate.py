"""Measuring a trained model's accuracy under attack, on a data set."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from robustnas.attacks.base import Attack
from robustnas.attacks.running import default_batch_size
from robustnas.core.errors import UsageError
from robustnas.core.files import write_atomically
from robustnas.core.notices import warn
from robustnas.core.output_files import OutputFile
from robustnas.data.dataset import Dataset
from robustnas.evaluation.corrupted_files import CorruptedFiles
from robustnas.evaluation.corrupted_set import evaluate_published
from robustnas.evaluation.examples import draw_examples
from robustnas.evaluation.result import Evaluation
from robustnas.evaluation.streaming import evaluate_split, weights_digest
from robustnas.models.labels import labelling
from robustnas.models.resolve import resolve
from robustnas.models.spec import ModelSpec
from robustnas.pipelines.onnx import check_source, labelled
from robustnas.runs.folder import EXAMPLES
from robustnas.runs.journal import Journal
from robustnas.runs.output import Output

_COMPARED_IMAGES = 32


@dataclass(frozen=True)
class SavedEvaluation(Evaluation):
    data: str = ""
    split: str = "test"
    """Where the images came from: train, validation, test or all."""
    left_out: int = 0
    """How many images were left out because the model trained or validated on them."""


@dataclass(frozen=True)
class Evaluating:
    spec: ModelSpec
    attacks: Mapping[str, Attack]
    images: int | None
    batch_size: int | None
    seed: int
    device: torch.device
    output: Output

    def on_data(
        self, dataset: Dataset, source: ModelSpec | None, examples: OutputFile | None
    ) -> SavedEvaluation:
        """Attacks that need gradients are made on `source`, if there is one. `examples` is a PNG to draw."""
        attacks, device, seed = self.attacks, self.device, self.seed
        models = [resolve(each, device, data=dataset) for each in (self.spec, source) if each is not None]
        model, surrogate = models[0], None if source is None else models[1].module
        split, classes = labelling(model, dataset)
        split = split.limited(self.images)
        if surrogate is not None:
            check_source(model.module, surrogate, split.limited(_COMPARED_IMAGES).tensors(device)[0])
        elif self.spec.is_onnx and model.record and not model.record.trained and dataset.split == "all":
            warn(
                "This ONNX file does not record its training images. If any is among these, the figures are "
                "too high: give the exported run as --source to leave them out."
            )
        settings = {
            "model": weights_digest(model.module),
            "model_code": [each.code for each in models],
            "source": None if surrogate is None else weights_digest(surrogate),
            "images": split.fingerprint(),
            "attacks": list(attacks.items()),
            "batch_size": self.batch_size or default_batch_size(split.image_shape),
        }
        with self.output.open("evaluate", settings, growing=["attacks"]) as folder:
            journal = Journal(folder.path)
            result = evaluate_split(
                model.module,
                split,
                attacks,
                device,
                seed,
                journal,
                self.batch_size,
                classes=classes,
                source=surrogate,
            )
            if self.spec.is_onnx:
                result = labelled(result, attacks, source.name if source else None)
            saved = SavedEvaluation(
                **vars(result), data=dataset.name, split=dataset.split, left_out=dataset.left_out
            )
            saved = folder.save_result(saved)
            if examples is not None:
                grid = draw_examples(model.module, split, attacks, classes, device, seed, source=surrogate)
                examples.write(grid)
                write_atomically(folder.path / EXAMPLES, grid)
        return saved

    def on_corrupted(self, files: CorruptedFiles) -> SavedEvaluation:
        """On CIFAR-10-C or CIFAR-100-C."""
        dataset = files.dataset()
        if self.spec.image_shape not in (None, dataset.image_shape):
            raise UsageError(
                f"{self.spec.name} takes images of {self.spec.image_shape}, but those of {files.name} are "
                f"{dataset.image_shape}. Give its own --data with --suite corruptions."
            )
        model = resolve(self.spec, self.device, data=dataset)
        split, classes = labelling(model, dataset)
        settings = {"model": model.identity(), "corrupted": files.name, "attacks": list(self.attacks.items())}
        with self.output.open("evaluate", settings, growing=["attacks"]) as folder:
            result = evaluate_published(
                model.module,
                files,
                split.labels,
                self.attacks,
                self.device,
                self.seed,
                Journal(folder.path),
                self.batch_size,
                images=self.images,
                classes=classes,
            )
            return folder.save_result(SavedEvaluation(**vars(result), data=files.name))
