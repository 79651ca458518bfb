"""The command line: arguments in, text out."""

import argparse
import os
import sys
import warnings
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import jagsbridge as jb
from jagsbridge.errors import did_you_mean

_SETTINGS = {
    "n_chains": "number of chains (default 3)",
    "n_iter": "iterations per chain, burn-in included (default 2000)",
    "n_burnin": "iterations to discard (default: half)",
    "n_thin": "keep one iteration in this many (default: keep about 1000 per chain)",
    "n_adapt": "iterations of tuning (default: until JAGS is content)",
    "n_jobs": "worker processes (default: enough to fill the cores)",
    "seed": "the same seed gives the same draws",
}
_PLOTS = {"intervals": "plot", "trace": "plot_trace", "density": "plot_density", "autocorr": "plot_autocorr"}


def _number(text: str) -> float:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jagsbridge", description="Run a BUGS model in JAGS.")
    parser.add_argument("--version", action="version", version=jb.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    inputs = argparse.ArgumentParser(add_help=False)
    inputs.add_argument("model", metavar="MODEL", help="a file of BUGS code")
    inputs.add_argument("data", metavar="DATA", nargs="*", help="tables, R, WinBUGS or JSON files")
    inputs.add_argument(
        "--rename", nargs="+", default=[], metavar="COLUMN=NAME", help="give columns the model's names"
    )
    inputs.add_argument(
        "--inits", nargs="+", metavar="FILE", help="initial values: one file, or one per chain"
    )
    inputs.add_argument(
        "--modules", nargs="+", default=[], metavar="NAME", help="further JAGS modules: mix, msm"
    )

    fit = commands.add_parser("fit", parents=[inputs], help="fit a model and print its summary")
    fit.add_argument("--params", nargs="+", required=True, metavar="NODE", help="the nodes to keep")
    for name, meaning in _SETTINGS.items():
        option = "--" + name.replace("_", "-")
        fit.add_argument(option, type=_number, default=argparse.SUPPRESS, metavar="N", help=meaning)
    fit.add_argument("--no-optimize", action="store_true", help="give JAGS the model as written")
    fit.add_argument("--checkpoint", metavar="DIR", help="a folder from which the same command resumes")
    fit.add_argument("--output", type=Path, metavar="FIT.nc", help="save the fit")
    fit.add_argument("--plots", type=Path, metavar="DIR", help="save four plots as PNG files")
    fit.set_defaults(run=_fit)
    check = commands.add_parser(
        "check", parents=[inputs], help="check a model and its data, without sampling"
    )
    check.set_defaults(run=_check)
    summary = commands.add_parser("summary", help="print a saved fit")
    summary.add_argument("fit", metavar="FIT.nc")
    summary.set_defaults(run=lambda arguments: print(jb.load(arguments.fit)))
    commands.add_parser("demo", help="fit a small regression").set_defaults(run=_demo)
    return parser


def _data(arguments: argparse.Namespace) -> Any:
    if not arguments.rename:
        return arguments.data
    from jagsbridge.data.sources import gather

    inputs, names = gather(arguments.data), {}
    for pair in arguments.rename:
        column, _, name = pair.rpartition("=")
        if column not in inputs:
            raise ValueError(
                f"--rename takes COLUMN=NAME, and `{pair}` names no column.{did_you_mean(column, inputs)}"
            )
        names[name] = column
    # The new names hide any columns that already had them.
    return ChainMap({name: inputs[column] for name, column in names.items()}, cast("Any", inputs))


def _check_destinations(arguments: argparse.Namespace) -> None:
    """A long run must not end in finding that it has nowhere to go."""
    if folder := arguments.plots:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise ValueError(f"Cannot write plots in {folder}. Name a folder that is writable.")
    if output := arguments.output:
        if output.is_dir() or not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
            raise ValueError(f"Cannot write {output}. Name a file in a folder that exists and is writable.")
        inputs = [arguments.model, *arguments.data, *(arguments.inits or ())]
        if output.resolve() in [Path(path).resolve() for path in inputs]:
            raise ValueError(f"--output would overwrite the input {output}. Name another file.")


def _fit(arguments: argparse.Namespace) -> None:
    _check_destinations(arguments)
    settings = {name: value for name, value in vars(arguments).items() if name in _SETTINGS}
    try:
        fit = jb.jags(
            _data(arguments),
            " ".join(arguments.params),
            arguments.model,
            inits=arguments.inits,
            modules=arguments.modules,
            optimize=not arguments.no_optimize,
            checkpoint=arguments.checkpoint,
            **settings,
        )
    except jb.SamplingError as error:
        if error.fit is None or not arguments.output:
            raise
        error.fit.save(arguments.output)
        raise jb.SamplingError(f"{error}\nThe draws made so far are in {arguments.output}.") from None
    try:
        if arguments.output:
            fit.save(arguments.output)
    finally:
        print(fit)
    if fit.cut_short:
        raise KeyboardInterrupt
    if arguments.plots:
        for name, method in _PLOTS.items():
            getattr(fit, method)().savefig(arguments.plots / f"{name}.png")


def _check(arguments: argparse.Namespace) -> None:
    jb.check(_data(arguments), arguments.model, inits=arguments.inits, modules=arguments.modules)
    print("The model and the data pass every check.")


def _demo(_: argparse.Namespace) -> None:
    print(jb.jags(jb.example_data("regression"), ["a", "b", "sigma"], jb.example_model("regression"), seed=1))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `jagsbridge` command. `jagsbridge --help` lists what it can do.

    Parameters
    ----------
    argv : list of str, optional
        The arguments. By default, those of the command line.

    Returns
    -------
    int
        The exit status: 0 when done, 1 after an error, 130 if interrupted, and 141 if the reader of the
        output closed it.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> from jagsbridge.cli import main
    >>> jb.example_data("regression").to_csv("data.csv", index=False)
    >>> main(["check", str(jb.example_model("regression")), "data.csv"])
    The model and the data pass every check.
    0
    """
    arguments = _parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        try:
            arguments.run(arguments)
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has had enough. Python would complain again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except (jb.JagsBridgeError, ValueError, OSError, MemoryError) as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return 130
    return 0
