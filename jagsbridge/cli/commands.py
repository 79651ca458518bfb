"""Each command's options, and what it does. Whatever loads pandas is imported only when needed."""

import argparse
import csv
import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jagsbridge as jb

if TYPE_CHECKING:
    import pandas as pd

    from jagsbridge.fit import Fit
    from jagsbridge.formulas import FormulaModel

_SETTINGS = {
    "n_chains": "number of chains (default 3)",
    "n_iter": "iterations per chain, burn-in included (default 2000)",
    "n_burnin": "iterations to discard (default: half)",
    "n_thin": "keep one iteration in this many (default: keep about 1000 per chain)",
    "n_adapt": "iterations of tuning before the burn-in, which also tunes",
    "n_jobs": "worker processes (default: enough to fill the cores)",
    "seed": "the same seed gives the same draws",
}

_PLOTS = {"intervals": "plot", "trace": "plot_trace", "density": "plot_density", "autocorr": "plot_autocorr"}
# A spreadsheet runs a cell that starts so as a formula, even within quotation marks.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _number(text: str) -> float:
    try:
        return int(text) if text.removeprefix("-").isdigit() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def _several(parser: argparse.ArgumentParser, option: str, form: str, meaning: str) -> None:
    """An option that takes a list, and may be repeated."""
    parser.add_argument(option, nargs="+", action="extend", default=[], metavar=form, help=meaning)


def _inputs() -> argparse.ArgumentParser:
    """Return a parser of the arguments that name the model and its data."""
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
    """Return a parser of the options that name files to write."""
    outputs = argparse.ArgumentParser(add_help=False)
    outputs.add_argument("--csv", type=Path, metavar="FILE", help="write the summary of every monitored node")
    outputs.add_argument("--coda", type=Path, metavar="DIR", help="write the draws for R's coda")
    outputs.add_argument("--plots", type=Path, metavar="DIR", help="write four plots as PNG files")
    return outputs


def parser() -> argparse.ArgumentParser:
    """The parser of the whole command line."""
    main = argparse.ArgumentParser(prog="jagsbridge", description="Run a BUGS model in JAGS.")
    main.add_argument("--version", action="version", version=jb.__version__)
    commands = main.add_subparsers(required=True, metavar="COMMAND", dest="command")

    fit = commands.add_parser(
        "fit", parents=[_inputs(), _outputs()], help="fit a model and print its summary"
    )
    _several(fit, "--params", "NODE", "the nodes to monitor")
    fit.add_argument("--formula", metavar="'y ~ x'", help="write the model from this, and give no MODEL")
    fit.add_argument(
        "--family", metavar="NAME", help="of --formula: gaussian (default), binomial, poisson..."
    )
    fit.add_argument("--link", metavar="NAME", help="of --formula (default: the family's usual one)")
    for name, meaning in _SETTINGS.items():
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
    update.add_argument("--n-jobs", type=_number, metavar="N", help=_SETTINGS["n_jobs"])
    update.add_argument("--output", type=Path, metavar="FIT.nc", help="save it here, and not in its own file")

    compare = commands.add_parser("compare", help="compare saved fits by cross-validation or Bayes factors")
    compare.add_argument("fits", nargs="+", metavar="FIT.nc")
    _several(compare, "--var-names", "NAME", "the responses to predict (default: all)")
    compare.add_argument(
        "--by", metavar="NAME", help="a dimension or a factor whose groups are left out whole"
    )
    method = compare.add_mutually_exclusive_group()
    method.add_argument(
        "--kfold", type=_number, metavar="K", help="refit without each of K folds, in place of LOO"
    )
    method.add_argument("--bayes-factor", action="store_true", help="compare marginal likelihoods")
    compare.add_argument("--n-jobs", type=_number, metavar="N", help=_SETTINGS["n_jobs"])
    compare.add_argument("--csv", type=Path, metavar="FILE", help="write the table")

    commands.add_parser("demo", help="fit a small regression")
    return main


def parsed(argv: Sequence[str] | None) -> Namespace:
    """Parse the command line, and exit with its usage if `fit` has neither of its two forms."""
    main = parser()
    arguments = main.parse_args(argv)
    if (
        arguments.command == "fit"
        and not arguments.formula
        and (arguments.family or arguments.link or not arguments.params)
    ):
        main.error("fit takes a MODEL with --params, or else --formula with any --family and --link")
    return arguments


def _data(arguments: Namespace) -> Any:
    """Read and shape the data as the command's arguments say."""
    # Paths are read after the workers have been started, which saves time.
    reading = ("header", "no_header", "sep", "decimal", "encoding", "sheet", "n_groups", "fill")
    shaping = (arguments.factor, arguments.wide, arguments.rename, arguments.set)
    if not any(shaping) and all(getattr(arguments, name) is None for name in reading):
        return arguments.data
    from jagsbridge.cli.inputs import prepared_data

    return prepared_data(arguments)


def _run(sample: "Callable[[], Fit]", output: Path | None, arguments: Namespace) -> None:
    """Call `sample` and report its fit. If it fails, save any draws that it made."""
    try:
        fit = sample()
    except jb.SamplingError as error:
        if error.fit is None or not output:
            raise
        error.fit.save(output)
        raise jb.SamplingError(f"{error}\nThe draws made so far are in {output}.") from None
    try:
        if output:
            fit.save(output)
        if not fit.cut_short:
            _write_results(fit, arguments)
    finally:
        print(fit)
    if fit.cut_short:
        raise KeyboardInterrupt


def _fit(arguments: Namespace) -> None:
    _check_destinations(arguments, [arguments.model, *arguments.data, *arguments.inits])
    options = {name: value for name, value in vars(arguments).items() if name in _SETTINGS}
    options |= {
        "inits": arguments.inits or None,
        "modules": arguments.modules,
        "optimize": not arguments.no_optimize,
    }
    options |= {"max_iter": arguments.max_iter} if arguments.auto else {"checkpoint": arguments.checkpoint}
    sample: Callable[..., Fit] = jb.autojags if arguments.auto else jb.jags
    if arguments.formula:
        model = _from_formula(arguments)
        print(model)
        inputs = {
            "data": model.data,
            "params": " ".join(arguments.params) or model.params,
            "model_code": model.code,
        }
    else:
        inputs = {
            "data": _data(arguments),
            "params": " ".join(arguments.params),
            "model_file": arguments.model,
        }
    _run(lambda: sample(**inputs, **options), arguments.output, arguments)


def _from_formula(arguments: Namespace) -> "FormulaModel":
    from jagsbridge.cli.inputs import prepared_table

    # With no model, the first file is data too.
    arguments.data = [arguments.model, *arguments.data]
    table = prepared_table(arguments)
    return jb.from_formula(arguments.formula, table, arguments.family or "gaussian", link=arguments.link)


def _check(arguments: Namespace) -> None:
    jb.check(_data(arguments), arguments.model, inits=arguments.inits or None, modules=arguments.modules)
    print("The model and the data pass every check.")


def _summary(arguments: Namespace) -> None:
    fit = jb.load(arguments.fit)
    _check_destinations(arguments, [arguments.fit])
    _write_results(fit, arguments)
    print(fit)


def _update(arguments: Namespace) -> None:
    fit = jb.load(arguments.fit)
    # The longer fit holds all the old draws, so it may take their place.
    arguments.output = arguments.output or Path(arguments.fit)
    is_in_place = arguments.output.resolve() == Path(arguments.fit).resolve()
    _check_destinations(arguments, [] if is_in_place else [arguments.fit])
    _run(lambda: fit.update(arguments.n_iter, n_jobs=arguments.n_jobs), arguments.output, arguments)


def _compare(arguments: Namespace) -> None:
    _check_destinations(arguments, arguments.fits)
    from jagsbridge.comparing import bayes_factors

    if arguments.bayes_factor and (arguments.var_names or arguments.by):
        raise ValueError("A Bayes factor is of all the data, so it takes neither --var-names nor --by.")
    fits = {path: jb.load(path) for path in arguments.fits}
    if arguments.bayes_factor:
        table = bayes_factors(fits)
        text = table.round(3).assign(bayes_factor=table["bayes_factor"].map("{:.3g}".format)).to_string()
    else:
        options = {name: getattr(arguments, name) for name in ("by", "kfold", "n_jobs")}
        table = jb.compare(fits, arguments.var_names or None, **options)
        text = table.round(1).to_string()
    if arguments.csv:
        _write_csv(table, "fit", arguments.csv)
    print(text)


def _demo(_: Namespace) -> None:
    print(jb.jags(jb.example_data("regression"), ["a", "b", "sigma"], jb.example_model("regression"), seed=1))


COMMANDS = {
    "fit": _fit,
    "check": _check,
    "summary": _summary,
    "update": _update,
    "compare": _compare,
    "demo": _demo,
}


def _check_destinations(arguments: Namespace, inputs: Sequence[str]) -> None:
    """Refuse, before a long run, an output that cannot be written or would overwrite another file."""
    given = {name: path for name in ("plots", "coda", "output", "csv") if (path := vars(arguments).get(name))}
    taken = {Path(path).resolve(): f"the input {path}" for path in inputs}
    for name, path in given.items():
        if other := taken.get(path.resolve()):
            raise ValueError(f"--{name} would overwrite {other}. Name another file.")
        if name in ("plots", "coda"):
            path.mkdir(parents=True, exist_ok=True)
            if not os.access(path, os.W_OK):
                raise ValueError(f"Cannot write in {path}. Name a folder that is writable.")
            continue
        if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise ValueError(f"Cannot write {path}. Name a file in a folder that exists and is writable.")
        taken[path.resolve()] = f"the fit in {path}"
    if "output" in given:
        from jagsbridge.storage.fit_file import check_suffix

        check_suffix(given["output"])


def _write_results(fit: "Fit", arguments: Namespace) -> None:
    """Write whichever of --csv, --coda and --plots were asked for."""
    if arguments.csv:
        _write_csv(fit.summary(), "node", arguments.csv)
    if arguments.coda:
        fit.to_coda(arguments.coda)
    if arguments.plots:
        from matplotlib import pyplot

        # The figures go to files, so they need no display.
        pyplot.switch_backend("agg")
        for name, method in _PLOTS.items():
            figure = getattr(fit, method)()
            figure.savefig(arguments.plots / f"{name}.png", dpi=150)
            pyplot.close(figure)


def _write_csv(table: "pd.DataFrame", first_column: str, path: Path) -> None:
    """Write the table as CSV that a spreadsheet opens safely."""
    labels = [
        f"'{label}" if label.lstrip(" ").startswith(_FORMULA_STARTS) else label for label in table.index
    ]
    text = table.set_axis(labels).to_csv(
        index_label=first_column, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    # Excel takes a file for UTF-8 only if it is marked so.
    path.write_text(text, encoding="ascii" if text.isascii() else "utf-8-sig")
