"""Every command, in the order of `--help`."""

from robustnas.commands.analyze import AnalyzeOptions
from robustnas.commands.compare import CompareOptions
from robustnas.commands.correlate import CorrelateOptions
from robustnas.commands.data import DataOptions
from robustnas.commands.evaluate import EvaluateOptions
from robustnas.commands.export import ExportOptions
from robustnas.commands.names import NamesOptions
from robustnas.commands.options import Options
from robustnas.commands.predict import PredictOptions
from robustnas.commands.report import ReportOptions
from robustnas.commands.run import RunOptions
from robustnas.commands.score import ScoreOptions
from robustnas.commands.search_options import SearchOptions
from robustnas.commands.train import TrainOptions
from robustnas.commands.transfer import TransferOptions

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
