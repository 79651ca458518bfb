"""Time every public function, method and command as rows, nodes, draws, chains and model length grow.

Each table goes from a small input to ones 10 and 100 times larger. Name tables to run only those.
"""

import io
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot

import jagsbridge as jb
from benchmarks import speed_cases

GROUPED = """model {
  for (i in 1:N) { y[i] ~ dnorm(mu[i], tau); mu[i] <- alpha[group[i]] + beta * x[i] }
  for (j in 1:J) { alpha[j] ~ dnorm(centre, tau.alpha) }
  centre ~ dnorm(0, 1.0E-4); beta ~ dnorm(0, 1.0E-4); tau ~ dgamma(1, 1); tau.alpha ~ dgamma(1, 1)
}"""
PLOTS = ("plot", "plot_trace", "plot_density", "plot_autocorr", "plot_pairs", "plot_ppc")
SMALL = {"rows": 200, "groups": 5, "draws": 1000, "chains": 2, "relations": 0}
GROWTH = {
    "rows": [{}, {"rows": 2000}, {"rows": 20_000}],
    "nodes": [{"groups": groups, "rows": 3 * groups} for groups in (5, 50, 500)],
    "draws": [{"draws": draws} for draws in (500, 5000, 50_000)],
    "chains": [{"chains": chains, "draws": 200} for chains in (2, 20, 200)],
    "relations": [{"relations": relations} for relations in (10, 100, 1000)],
}


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def table_of(rows, groups):
    rng = np.random.default_rng(1)
    group, x = np.arange(rows) % groups, rng.normal(size=rows)
    y = rng.normal(rng.normal(size=groups)[group] + x)
    return pd.DataFrame(
        {"y": y, "x": x, "group": [f"g{at}" for at in group], "visit": np.arange(rows) // groups}
    )


def command(*arguments):
    subprocess.run(
        [sys.executable, "-m", "jagsbridge", *map(str, arguments)], check=True, capture_output=True
    )


def time_all(folder, rows, groups, draws, chains, relations):
    table, params = table_of(rows, groups), ["alpha", "beta", "tau"]
    extra = "".join(f"  extra{at} <- beta + {at}\n" for at in range(relations))
    model, data, saved = folder / "model.bug", folder / "data.csv", folder / "fit.nc"
    model.write_text(GROUPED.removesuffix("}") + extra + "}")
    table.to_csv(data, index=False)
    params += [f"extra{at}" for at in range(relations)]
    settings = {"n_chains": chains, "n_iter": draws + 500, "n_burnin": 500, "n_thin": 1, "seed": 1}
    options = [part for key, value in settings.items() for part in (f"--{key.replace('_', '-')}", value)]
    fit = jb.jags(table, params, model, **settings)
    fresh = pickle.dumps(fit)

    def drawn(plot):
        def draw(fit):
            plot(fit).savefig(io.BytesIO())
            pyplot.close()

        return draw

    actions = {
        "jags": lambda _: jb.jags(table, params, model, **settings),
        "check": lambda _: jb.check(table, model),
        "autojags": lambda _: jb.autojags(table, params, model, **settings),
        "jags_many (4)": lambda _: jb.jags_many([table] * 4, params, model, **settings),
        "read_data": lambda _: jb.read_data(data),
        "wide": lambda _: jb.wide(table, "group", "visit", "y"),
        "lm": lambda _: jb.lm("y ~ x", table),
        "glm": lambda _: jb.glm("y ~ x", table, "gaussian"),
        "from_formula": lambda _: jb.from_formula("y ~ x + (1 | group)", table),
        "methods": jb.Fit.methods,
        "to_rds": lambda fit: fit.to_rds(folder / "fit.rds"),
        "effect, plotted": drawn(lambda fit: fit.effect("mu", "x").plot()),
        "idata": lambda fit: fit.idata,
        "print": repr,
        "summary": jb.Fit.summary,
        "to_dataframe": jb.Fit.to_dataframe,
        "explain": jb.Fit.explain,
        "dic, plugin": lambda fit: fit.dic("plugin"),
        "dic, plummer": lambda fit: fit.dic("plummer"),
        "log_likelihood": jb.Fit.log_likelihood,
        "loo": jb.Fit.loo,
        "compare (2)": lambda fit: jb.compare({"one": fit, "other": pickle.loads(fresh)}),
        "kfold (4)": lambda fit: fit.kfold(4),
        "kfold (4), by group": lambda fit: fit.kfold(4, by="group"),
        "marginal_likelihood": jb.Fit.marginal_likelihood,
        "predict": jb.Fit.predict,
        "predict, new data": lambda fit: fit.predict(table[["x", "group"]]),
        "prior_predictive": jb.Fit.prior_predictive,
        "frequentist": jb.Fit.frequentist,
        "sensitivity": lambda fit: fit.sensitivity({"other": {"tau": "dgamma(2, 2)"}}),
        "update": lambda fit: fit.update(draws),
        "summary, unkept": lambda fit: fit.summary("mu"),
        "summary, hdi and mcse": lambda fit: fit.summary(hdi=0.9, mcse=True),
        "derive": lambda fit: fit.derive(odds="exp(alpha)", total="sum(mu)"),
        "tidy": lambda fit: jb.tidy(fit.idata.posterior),
        "effect": lambda fit: fit.effect("mu", "x"),
        "effect, by group": lambda fit: fit.effect("mu", "x", by="group"),
        "effect, averaged": lambda fit: fit.effect("mu", "x", average=True).contrast(),
        "ppc": jb.Fit.ppc,
        "ppc, function": lambda fit: fit.ppc(statistic=np.max, by="group"),
        "discard": lambda fit: fit.discard(100),
        "to_arviz": jb.Fit.to_arviz,
        "to_coda": lambda fit: fit.to_coda(folder / "coda"),
        **{name: drawn(getattr(jb.Fit, name)) for name in PLOTS},
        "plot, named": drawn(lambda fit: fit.plot("alpha", sort=True)),
        "plot_density, prior": drawn(lambda fit: fit.plot_density(prior=True)),
        "plot_series": drawn(lambda fit: fit.plot_series("alpha", observed="y")),
        "save": lambda fit: fit.save(saved),
        "load": lambda _: jb.load(saved),
        "`jagsbridge fit`": lambda _: command("fit", model, data, "--params", *params, *options),
        "`jagsbridge fit --formula`": lambda _: command("fit", "--formula", "y ~ x + (1 | group)", data),
        "`jagsbridge check`": lambda _: command("check", model, data),
        "`jagsbridge summary`": lambda _: command("summary", saved),
        "`jagsbridge compare --kfold 4`": lambda _: command("compare", saved, "--kfold", 4),
        "`jagsbridge compare --bayes-factor`": lambda _: command("compare", saved, "--bayes-factor"),
    }
    # Each action gets a fit that has worked nothing out yet.
    return {name: seconds(partial(action, pickle.loads(fresh))) for name, action in actions.items()}


def targets():
    """The single figures that the manual quotes."""
    tannin = (jb.example_data("regression"), ["a", "b", "tau"], jb.example_model("regression"))
    yield "`jagsbridge --help`", min(seconds(lambda: command("--help")) for _ in range(5))
    yield (
        "A warm call of 2 iterations",
        np.median([seconds(lambda: jb.jags(*tannin, n_iter=2)) for _ in range(30)]),
    )
    yield "The same at 2,000", np.median([seconds(lambda: jb.jags(*tannin)) for _ in range(30)])
    wide = jb.jags(table_of(5000, 5), "mu", model_code=GROUPED, seed=1)
    yield "Printing 5,000 nodes x 3,000 draws", seconds(lambda: repr(wide))
    yield "Their `summary()`", seconds(wide.summary)
    long = jb.jags(table_of(10_000, 5), "beta", model_code=GROUPED, seed=1)
    yield "Log-likelihood of 10,000 rows x 3,000 draws", seconds(long.log_likelihood)
    huge = speed_cases.regression(np.random.default_rng(1), n=1_000_000)
    yield (
        "A regression of 1,000,000 rows",
        seconds(lambda: jb.jags(huge.data, huge.params, model_code=huge.code)),
    )


def main():
    warnings.simplefilter("ignore")
    chosen = sys.argv[1:] or ["targets", *GROWTH]
    with tempfile.TemporaryDirectory() as name:
        # The first pass pays for the imports.
        time_all(Path(name), **SMALL)
        for label, figure in targets() if "targets" in chosen else ():
            print(f"{label}: {figure:.3f} s", flush=True)
        for dimension in (dimension for dimension in GROWTH if dimension in chosen):
            sizes = zip(("small", "x10", "x100"), GROWTH[dimension], strict=True)
            table = pd.DataFrame({label: time_all(Path(name), **SMALL | size) for label, size in sizes})
            print(f"\nSeconds as the {dimension} grow\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
