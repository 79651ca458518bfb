"""What each command does. The readers and writers load pandas, so each is imported when needed."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jagsbridge as jb
from jagsbridge.cli.arguments import SETTINGS
from jagsbridge.cli.outputs import check_destinations, write_csv, write_results

if TYPE_CHECKING:
    from jagsbridge.fit import Fit


def _data(arguments: Namespace) -> Any:
    # Paths are read after the workers have been started, which saves time.
    reading = ("header", "no_header", "sep", "decimal", "encoding", "sheet", "n_groups", "fill")
    shaping = (arguments.factor, arguments.wide, arguments.rename, arguments.set)
    if not any(shaping) and all(getattr(arguments, name) is None for name in reading):
        return arguments.data
    from jagsbridge.cli.inputs import prepared_data

    return prepared_data(arguments)


def _run(sample: "Callable[[], Fit]", output: Path | None, arguments: Namespace) -> None:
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
            write_results(fit, arguments)
    finally:
        print(fit)
    if fit.cut_short:
        raise KeyboardInterrupt


def _fit(arguments: Namespace) -> None:
    check_destinations(arguments, [arguments.model, *arguments.data, *arguments.inits])
    options = {name: value for name, value in vars(arguments).items() if name in SETTINGS}
    options |= {
        "inits": arguments.inits or None,
        "modules": arguments.modules,
        "optimize": not arguments.no_optimize,
    }
    options |= {"max_iter": arguments.max_iter} if arguments.auto else {"checkpoint": arguments.checkpoint}
    sample: Callable[..., Fit] = jb.autojags if arguments.auto else jb.jags
    data, params = _data(arguments), " ".join(arguments.params)
    _run(lambda: sample(data, params, arguments.model, **options), arguments.output, arguments)


def _check(arguments: Namespace) -> None:
    jb.check(_data(arguments), arguments.model, inits=arguments.inits or None, modules=arguments.modules)
    print("The model and the data pass every check.")


def _summary(arguments: Namespace) -> None:
    fit = jb.load(arguments.fit)
    check_destinations(arguments, [arguments.fit])
    write_results(fit, arguments)
    print(fit)


def _update(arguments: Namespace) -> None:
    fit = jb.load(arguments.fit)
    # The longer fit holds all the old draws, so it may take their place.
    arguments.output = arguments.output or Path(arguments.fit)
    is_in_place = arguments.output.resolve() == Path(arguments.fit).resolve()
    check_destinations(arguments, [] if is_in_place else [arguments.fit])
    _run(lambda: fit.update(arguments.n_iter, n_jobs=arguments.n_jobs), arguments.output, arguments)


def _compare(arguments: Namespace) -> None:
    check_destinations(arguments, arguments.fits)
    table = jb.compare(
        {path: jb.load(path) for path in arguments.fits}, arguments.var_names or None, by=arguments.by
    )
    if arguments.csv:
        write_csv(table, "fit", arguments.csv)
    print(table.round(1).to_string())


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
