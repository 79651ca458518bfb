"""The commands and their options."""

import argparse
from pathlib import Path

import jagsbridge as jb

SETTINGS = {
    "n_chains": "number of chains (default 3)",
    "n_iter": "iterations per chain, burn-in included (default 2000)",
    "n_burnin": "iterations to discard (default: half)",
    "n_thin": "keep one iteration in this many (default: keep about 1000 per chain)",
    "n_adapt": "iterations of tuning (default: until JAGS is content)",
    "n_jobs": "worker processes (default: enough to fill the cores)",
    "seed": "the same seed gives the same draws",
}


def _number(text: str) -> float:
    try:
        return int(text) if text.removeprefix("-").isdigit() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def _several(parser: argparse.ArgumentParser, option: str, form: str, meaning: str) -> None:
    """An option that takes a list, and may be repeated."""
    parser.add_argument(option, nargs="+", action="extend", default=[], metavar=form, help=meaning)


def _inputs() -> argparse.ArgumentParser:
    inputs = argparse.ArgumentParser(add_help=False)
    inputs.add_argument("model", metavar="MODEL", help="a file of BUGS code")
    inputs.add_argument("data", metavar="DATA", nargs="*", help="tables, or R, WinBUGS, MARK or JSON files")
    inputs.add_argument("--header", nargs="*", metavar="FILE", help="these tables, or all, start with names")
    inputs.add_argument("--no-header", nargs="*", metavar="FILE", help="these, or all, start with values")
    inputs.add_argument("--sep", metavar="MARK", help="the character between a table's cells")
    inputs.add_argument("--decimal", metavar="MARK", help="a table's decimal mark: . or ,")
    inputs.add_argument("--encoding", metavar="NAME", help="that of the data files, such as cp1251")
    inputs.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")
    inputs.add_argument(
        "--n-groups", type=_number, metavar="N", help="the groups of a MARK file, if in doubt"
    )
    _several(inputs, "--factor", "COLUMN[=low,high]", "code columns as 1..K, perhaps in the order given")
    _several(inputs, "--wide", "Y=VALUES:ROWS,COLUMNS", "make an array from a long table")
    inputs.add_argument("--fill", metavar="VALUE", help="for the cells of --wide that have no row")
    _several(inputs, "--rename", "COLUMN=NAME", "give columns the model's names")
    _several(inputs, "--set", "NAME=VALUE", "a constant, or several with commas between them")
    _several(inputs, "--inits", "FILE", "initial values: for all chains, or for each")
    _several(inputs, "--modules", "NAME", "further JAGS modules: mix, msm")
    return inputs


def _outputs() -> argparse.ArgumentParser:
    outputs = argparse.ArgumentParser(add_help=False)
    outputs.add_argument("--csv", type=Path, metavar="FILE", help="write the summary of every kept node")
    outputs.add_argument("--coda", type=Path, metavar="DIR", help="write the draws for R's coda")
    outputs.add_argument("--plots", type=Path, metavar="DIR", help="write four plots as PNG files")
    return outputs


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(prog="jagsbridge", description="Run a BUGS model in JAGS.")
    main.add_argument("--version", action="version", version=jb.__version__)
    commands = main.add_subparsers(required=True, metavar="COMMAND", dest="command")

    fit = commands.add_parser(
        "fit", parents=[_inputs(), _outputs()], help="fit a model and print its summary"
    )
    fit.add_argument(
        "--params", nargs="+", action="extend", required=True, metavar="NODE", help="the nodes to keep"
    )
    for name, meaning in SETTINGS.items():
        option = "--" + name.replace("_", "-")
        fit.add_argument(option, type=_number, default=argparse.SUPPRESS, metavar="N", help=meaning)
    fit.add_argument("--no-optimize", action="store_true", help="give JAGS the model as written")
    how = fit.add_mutually_exclusive_group()
    how.add_argument("--auto", action="store_true", help="go on until the chains have converged")
    how.add_argument("--checkpoint", metavar="DIR", help="a folder from which the same command resumes")
    fit.add_argument(
        "--max-iter", type=_number, default=1_000_000, metavar="N", help="where --auto gives up (default 1e6)"
    )
    fit.add_argument("--output", type=Path, metavar="FIT.nc", help="save the fit")

    commands.add_parser("check", parents=[_inputs()], help="check a model and its data, without sampling")

    summary = commands.add_parser("summary", parents=[_outputs()], help="print a saved fit")
    summary.add_argument("fit", metavar="FIT.nc")

    update = commands.add_parser("update", parents=[_outputs()], help="run a saved fit for longer")
    update.add_argument("fit", metavar="FIT.nc")
    update.add_argument(
        "--n-iter", type=_number, required=True, metavar="N", help="further iterations per chain"
    )
    update.add_argument("--n-jobs", type=_number, metavar="N", help=SETTINGS["n_jobs"])
    update.add_argument("--output", type=Path, metavar="FIT.nc", help="save it here, and not in its own file")

    compare = commands.add_parser("compare", help="compare saved fits by DIC and LOO")
    compare.add_argument("fits", nargs="+", metavar="FIT.nc")
    _several(compare, "--var-names", "NAME", "the responses to predict (default: all)")
    compare.add_argument(
        "--by", metavar="NAME", help="a dimension or a factor whose groups are left out whole"
    )
    compare.add_argument("--csv", type=Path, metavar="FILE", help="write the table")

    commands.add_parser("demo", help="fit a small regression")
    return main
