"""ZCP scores and the paper's search, against the literal definition. Our times include worker start-up."""

import os
import statistics
from typing import Any
from unittest import mock

import numpy as np
import torch

import robustnas
from benchmarks.common import timed
from benchmarks.speed.meters import Bench, Rows, child_memory, medians, row
from robustnas.evaluators.proxy import ArchScorer
from robustnas.proxies.base import PROXIES
from robustnas.searching.results import Candidate
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.spaces.genotype import parse_genotype
from tests.oracles.darts import PlainDarts
from tests.oracles.zcp import literal_zcp

NETWORKS = 214
SAMPLED_LARGE, SAMPLED_BASELINE = 60, 5
_OPERATIONS_A_MAC = 66 * 2 * 2  # 66 images, forward and backward, a multiplication and an addition


def _search(bench: Bench, cells: int, channels: int, budget: int, prune: bool) -> robustnas.SearchResult:
    """A smaller budget draws the first networks of a larger one."""
    size: dict[str, Any] = {"cells": cells, "channels": channels, "top": 10 if prune else budget}
    return robustnas.search(
        proxy="zcp", skips=2, budget=budget, prune=prune, data=bench.data, device=str(bench.device), **size
    )


def _literal(bench: Bench, candidate: Candidate, skeleton: Skeleton) -> tuple[float, float]:
    """The baseline's seconds, and how far our score is from its own, on the same weights and images."""
    scorer = ArchScorer(PROXIES.several("zcp"), bench.data.train, skeleton, seed=0)
    subject = scorer.subject(candidate.arch, bench.device)
    building, plain = timed(PlainDarts, parse_genotype(candidate.arch), skeleton.cells, skeleton.channels)
    plain.to(bench.device).load_state_dict(subject.model.state_dict())
    seconds, score = timed(literal_zcp, plain, subject.images, subject.labels)
    return building + seconds, abs(candidate.score / score - 1)


def _score_all(
    bench: Bench, cells: int, channels: int, count: int
) -> tuple[list[str], float, robustnas.SearchResult]:
    """The row, the baseline's seconds a score, and the full ranking."""
    with child_memory() as peaks:
        seconds, found = timed(_search, bench, cells, channels, count, prune=False)
    macs = {each.arch: cost_of(each.arch, found.skeleton).macs for each in found.top}
    groups = count if bench.full else SAMPLED_BASELINE
    by_size = np.array_split(sorted(found.top, key=lambda each: macs[each.arch]), groups)
    times, errors = zip(
        *(_literal(bench, group[len(group) // 2], found.skeleton) for group in by_size), strict=True
    )
    share = _OPERATIONS_A_MAC * sum(macs.values()) / seconds / bench.matmul_rate
    notes = f"{share:.0%} of the matrix-product rate; {max(peaks.values(), default=0):.0f} MB a worker; "
    notes += f"scores within {max(errors):.0e}"
    baseline = statistics.mean(times)
    return (
        row(f"ZCP score, {cells} cells, {channels} channels", baseline, seconds / count, notes),
        baseline,
        found,
    )


def small(bench: Bench) -> Rows:
    yield _score_all(bench, 8, 16, NETWORKS)[0]


def paper_search(bench: Bench) -> Rows:
    scoring, baseline, whole = _score_all(bench, 20, 36, NETWORKS if bench.full else SAMPLED_LARGE)
    yield scoring
    seconds, pruned = timed(_search, bench, 20, 36, NETWORKS, prune=True)
    missed = [each for each in whole.top if each.score >= pruned.top[-1].score and each not in pruned.top]
    assert not missed, "pruning changed the top ten"
    notes = f"{pruned.bounded} only bounded; the top ten agree with the scan of {whole.evaluations}"
    yield row(f"The paper's search, {NETWORKS} networks", NETWORKS * baseline, seconds, notes)


def kernels(bench: Bench) -> Rows:
    """Whether the C kernels earn their place: our own PyTorch path is the baseline."""
    if bench.device.type != "cpu":
        return
    images, labels = bench.data.train.sample(58, 0).tensors(torch.device("cpu"))
    for cells, channels in ((8, 16), (20, 36)):

        def score(native: str, cells: int = cells, channels: int = channels) -> float:
            with mock.patch.dict(os.environ, ROBUSTNAS_NATIVE=native):
                model = robustnas.build("darts_v2", cells=cells, channels=channels)
                return robustnas.score(model, images, labels, "zcp")

        times = medians(lambda score=score: score("0"), lambda score=score: score("1"), repeats=2)
        yield row(f"C kernels, {cells} cells, {channels} channels", *times, "against our PyTorch path")
