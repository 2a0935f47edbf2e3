"""The `robustnas` command, and its exit statuses."""

import errno
import os
import sys
from typing import Annotated, NoReturn

import typer

from robustnas.cli import attacking, delivering, scoring, searching, training
from robustnas.core.errors import RobustNASError, UsageError
from robustnas.core.version import VERSION

app = typer.Typer(
    help="Find, train, attack and export neural networks that stand up to adversarial attack.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    searching.run,
    searching.search,
    scoring.score,
    training.train,
    attacking.evaluate,
    attacking.transfer,
    training.compare,
    scoring.correlate,
    searching.analyze,
    delivering.export,
    delivering.predict,
    delivering.report,
):
    app.command()(command)
app.command("list")(delivering.list_names)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"robustnas {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def _stop(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def main(arguments: list[str] | None = None) -> None:
    """Exits with 2 for a user's mistake, 1 for any other failure, and 130 when interrupted."""
    # Idle OpenMP threads spin for milliseconds, which starves our own threads and any other process.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    command = typer.main.get_command(app)
    # Importing rich's renderer would be most of the time of `robustnas --help`. Subcommands keep it.
    vars(command)["rich_markup_mode"] = None
    try:
        command(arguments, prog_name="robustnas")
    except RobustNASError as error:
        _stop(f"Error: {error}", 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _stop(
                f"Error: the disk is full{place}. Work is kept: free some space and repeat the command.",
                1,
            )
        _stop(f"Error: {error.strerror or error}{place}. Check the path and its permissions.", 2)
    except SystemExit as ending:
        if ending.code == 130:
            _stop("Interrupted. With the same --out, the command resumes where it stopped.", 130)
        raise
