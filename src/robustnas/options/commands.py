"""Every command, in the order of `--help`."""

from robustnas.options.analyze import AnalyzeOptions
from robustnas.options.base import Options
from robustnas.options.compare import CompareOptions
from robustnas.options.correlate import CorrelateOptions
from robustnas.options.data import DataOptions
from robustnas.options.evaluate import EvaluateOptions
from robustnas.options.export import ExportOptions
from robustnas.options.names import NamesOptions
from robustnas.options.predict import PredictOptions
from robustnas.options.report import ReportOptions
from robustnas.options.run import RunOptions
from robustnas.options.score import ScoreOptions
from robustnas.options.search import SearchOptions
from robustnas.options.train import TrainOptions
from robustnas.options.transfer import TransferOptions

COMMANDS: tuple[type[Options], ...] = (
    RunOptions,
    DataOptions,
    SearchOptions,
    ScoreOptions,
    TrainOptions,
    EvaluateOptions,
    TransferOptions,
    CompareOptions,
    CorrelateOptions,
    AnalyzeOptions,
    ExportOptions,
    PredictOptions,
    ReportOptions,
    NamesOptions,
)
