"""The papers' method: search at one size, and optionally train the best candidates briefly."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from robustnas.core.files import from_json
from robustnas.core.notices import warn
from robustnas.core.progress import log
from robustnas.models.architectures import Size, first_given
from robustnas.models.spec import ModelSpec
from robustnas.pipelines.base import Choice, Method, Task
from robustnas.runs.folder import RunFolder
from robustnas.runs.output import Output
from robustnas.searching.halving import successive_halving
from robustnas.searching.limits import LatencyMeter, fitting_skeleton
from robustnas.searching.results import SearchResult
from robustnas.searching.study import Search
from robustnas.spaces.base import Skeleton


@dataclass(frozen=True)
class SearchThenTrain(Method):
    search: Search
    size: Size
    """The cells and channels that must be kept. Others are the preset's, cut down to meet the limits."""
    refine: int
    """How many of the best go on to successive halving."""

    def choose(self, task: Task, folder: Path) -> Choice:
        dataset, search, skeleton = task.dataset, self.search, self._skeleton(task, folder)
        search.check_size(self.size, skeleton)
        counts = len(dataset.train), len(dataset.classes)
        log.info("Searching with %d training images of %d classes, into %s", *counts, folder)
        found = _finished_search(folder) or search.run(
            dataset, skeleton, Output(folder / "search"), task.resources
        )
        warn(*found.warnings)
        best = [each.arch for each in found.top[: self.refine] if each.score is not None]
        rounds = successive_halving(
            best, dataset, skeleton, task.recipe, search.preset.trial_work, folder, task.seed, task.resources
        )
        winner = rounds[-1][0] if rounds else found.best
        log.info("Training the winner, which has %s parameters", f"{winner.params:,}")
        ranker = "a training-free proxy" if search.evaluator.is_proxy else "its path of a supernet"
        reason = f"It ranked first of {found.evaluations} candidates, each scored by {ranker}."
        if rounds:
            reason = (
                f"It won a race of short trainings among the best {len(best)} of {found.evaluations} "
                f"candidates, each first scored by {ranker}."
            )
        spec = ModelSpec.architecture(winner.arch, (skeleton.cells, skeleton.channels))
        return Choice(spec, task.recipe, task.test_images, found, reason, rounds)

    def _skeleton(self, task: Task, folder: Path) -> Skeleton:
        usual = self.search.preset.sizes.get(self.search.space_name, (None, None))
        return fitting_skeleton(
            self.search.space,
            Skeleton(len(task.dataset.classes), task.dataset.image_shape, *first_given(self.size, usual)),
            task.constraints,
            LatencyMeter(folder),
            keep_cells=self.size[0] is not None,
            keep_channels=self.size[1] is not None,
        )


def _finished_search(folder: Path) -> SearchResult | None:
    """The stored result, unless it is missing or damaged, or has candidates to try again."""
    stage = RunFolder.read(folder).stage("search")
    with contextlib.suppress(ValueError):
        if stage and (stored := stage.result()) and not stored.get("unmeasured"):
            return from_json(SearchResult, stored)
    return None
