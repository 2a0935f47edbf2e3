"""Find, train, attack and export neural networks that stand up to adversarial attack.

The names below are the public API. Each is imported on first use, so that the command starts without torch.
"""

import importlib
from typing import TYPE_CHECKING

from robustnas.core.version import VERSION

if TYPE_CHECKING:
    from robustnas.attacks.base import Attack as Attack
    from robustnas.attacks.base import Attacked as Attacked
    from robustnas.attacks.base import Target as Target
    from robustnas.attacks.evaluation import Evaluation as Evaluation
    from robustnas.core.errors import MeasurementError as MeasurementError
    from robustnas.core.errors import RobustNASError as RobustNASError
    from robustnas.core.errors import RobustnessWarning as RobustnessWarning
    from robustnas.core.errors import UsageError as UsageError
    from robustnas.core.progress import show_progress as show_progress
    from robustnas.core.records import Outcome as Outcome
    from robustnas.core.records import Request as Request
    from robustnas.data.loading import load_data as load_data
    from robustnas.jobs.analyze import analyze as analyze
    from robustnas.jobs.compare import compare as compare
    from robustnas.jobs.correlate import CorrelationResult as CorrelationResult
    from robustnas.jobs.correlate import correlate as correlate
    from robustnas.jobs.evaluate import attack as attack
    from robustnas.jobs.evaluate import evaluate as evaluate
    from robustnas.jobs.evaluate import evaluate_saved as evaluate_saved
    from robustnas.jobs.export import export as export
    from robustnas.jobs.export import predict as predict
    from robustnas.jobs.names import names as names
    from robustnas.jobs.plugins import register_attack as register_attack
    from robustnas.jobs.plugins import register_proxy as register_proxy
    from robustnas.jobs.plugins import register_space as register_space
    from robustnas.jobs.plugins import register_strategy as register_strategy
    from robustnas.jobs.report import report as report
    from robustnas.jobs.run import RunResult as RunResult
    from robustnas.jobs.run import run as run
    from robustnas.jobs.score import score as score
    from robustnas.jobs.score import score_archs as score_archs
    from robustnas.jobs.search import SearchResult as SearchResult
    from robustnas.jobs.search import search as search
    from robustnas.jobs.train import TrainResult as TrainResult
    from robustnas.jobs.train import train as train
    from robustnas.jobs.transfer import transfer as transfer
    from robustnas.models.architectures import build as build
    from robustnas.models.sources import load as load
    from robustnas.networks.builder import GraphBuilder as GraphBuilder
    from robustnas.networks.graph import Graph as Graph
    from robustnas.proxies.base import Proxy as Proxy
    from robustnas.proxies.base import Subject as Subject
    from robustnas.spaces.base import Skeleton as Skeleton
    from robustnas.spaces.base import Space as Space
    from robustnas.strategies.base import Plan as Plan
    from robustnas.strategies.base import Problem as Problem
    from robustnas.strategies.base import Strategy as Strategy
    from robustnas.training.recipes import Recipe as Recipe

__version__ = VERSION
_EXPORTS = {
    "attacks.base": "Attack Attacked Target",
    "attacks.evaluation": "Evaluation",
    "core.errors": "MeasurementError RobustNASError RobustnessWarning UsageError",
    "core.progress": "show_progress",
    "core.records": "Outcome Request",
    "data.loading": "load_data",
    "jobs.analyze": "analyze",
    "models.architectures": "build",
    "jobs.compare": "compare",
    "jobs.correlate": "CorrelationResult correlate",
    "jobs.evaluate": "attack evaluate evaluate_saved",
    "jobs.export": "export predict",
    "models.sources": "load",
    "jobs.names": "names",
    "jobs.plugins": "register_attack register_proxy register_space register_strategy",
    "jobs.report": "report",
    "jobs.run": "RunResult run",
    "jobs.score": "score score_archs",
    "jobs.search": "SearchResult search",
    "jobs.train": "TrainResult train",
    "jobs.transfer": "transfer",
    "networks.builder": "GraphBuilder",
    "networks.graph": "Graph",
    "proxies.base": "Proxy Subject",
    "spaces.base": "Skeleton Space",
    "strategies.base": "Plan Problem Strategy",
    "training.recipes": "Recipe",
}
_HOMES = {name: module for module, names_text in _EXPORTS.items() for name in names_text.split()}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'robustnas' has no attribute {name!r}")
    return getattr(importlib.import_module(f"robustnas.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
