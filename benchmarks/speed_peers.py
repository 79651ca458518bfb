"""The tools that the speed benchmark compares. Each gives its wall time, and (chain, draw) per node."""

import multiprocessing
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from functools import cache
from pathlib import Path

import numpy as np

import jagsbridge as jb

N_CHAINS = 3
RSCRIPT = os.environ.get("RSCRIPT", "Rscript")


class PeerFailed(Exception):
    """JAGS stopped with an error on the model as it is written."""


def run_jagsbridge(case, seed, inits=None):
    began = time.perf_counter()
    settings = {"n_chains": case.n_chains, "n_iter": case.n_iter, "seed": seed, "inits": inits}
    fit = jb.jags(case.data, case.params, model_code=case.code, **settings)
    seconds = time.perf_counter() - began
    return seconds, by_node({name: fit.idata.posterior[name].values for name in case.params})


def by_node(arrays):
    """Arrays of (chain, draw, *shape) as nodes with BUGS's names."""
    return {
        f"{name}[{','.join(str(at + 1) for at in cell)}]" if draws[0, 0].size > 1 else name: draws[
            :, :, *cell
        ]
        for name, draws in arrays.items()
        for cell in np.ndindex(draws.shape[2:])
    }


def _load_pyjags(glm):
    import pyjags

    for module in ("basemod", "bugs", "dic", *["glm"] * glm):
        pyjags.load_module(module)


def _pyjags_chain(case, seed):
    import pyjags

    def masked(values):
        return {name: np.ma.masked_invalid(np.array(value, float, ndmin=1)) for name, value in values.items()}

    start = masked(case.inits) | {".RNG.name": "base::Mersenne-Twister", ".RNG.seed": seed}
    kept = case.n_iter // 2
    try:
        model = pyjags.Model(
            case.code, data=masked(case.data), init=start, chains=1, adapt=0, progress_bar=False
        )
        # Tuning goes on through the burn-in, as it does in R2jags and in jagsbridge.
        model.update(case.n_iter - kept)
        model.console.adaptOff()
        return model.sample(kept, vars=[*case.params, "deviance"], thin=max(1, kept // 1000))
    except pyjags.console.JagsError as error:  # It cannot be pickled.
        raise PeerFailed(" ".join(str(error).split())) from None


@cache
def _warm_processes(glm):
    context = multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, context) for _ in range(N_CHAINS)]
    for started in [pool.submit(_load_pyjags, glm) for pool in pools]:
        started.result()
    return pools


def run_pyjags(case, seed, glm):
    pools = _warm_processes(glm)[: case.n_chains]
    began = time.perf_counter()
    futures = [pool.submit(_pyjags_chain, case, 100 * seed + chain) for chain, pool in enumerate(pools)]
    wait(futures)
    chains = [future.result() for future in futures]
    draws = {name: np.concatenate([chain[name] for chain in chains], axis=-1) for name in case.params}
    seconds = time.perf_counter() - began
    return seconds, by_node({name: np.moveaxis(found, (-1, -2), (0, 1)) for name, found in draws.items()})


def _r_dump(values):
    lines = []
    for name, value in values.items():
        array = np.asarray(value, dtype=float)
        numbers = ", ".join(map(repr, array.ravel("F").tolist())).replace("nan", "NA")
        lines.append(
            f"{name} <- "
            + (f"structure(c({numbers}), dim = c{array.shape})" if array.ndim > 1 else f"c({numbers})")
        )
    return "\n".join(lines) + "\n"


def run_r2jags(case, seed, function):
    """R's own clock times the call, so starting R and loading R2jags do not count."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.bug").write_text(case.code + "\n")
        (folder / "data.R").write_text(_r_dump(case.data))
        (folder / "inits.R").write_text(_r_dump(case.inits))
        params = ", ".join(map(repr, case.params))
        (folder / "run.R").write_text(f"n_iter <- {case.n_iter}\nparams <- c({params})\n")
        script = Path(__file__).with_name("r2jags.R")
        subprocess.run([RSCRIPT, script, folder, function, str(seed)], check=True, stdout=subprocess.DEVNULL)
        seconds, n_draws, *nodes = (folder / "result.txt").read_text().split()
        draws = np.fromfile(folder / "draws.bin").reshape(len(nodes), N_CHAINS, int(n_draws))
    return float(seconds), {
        node: found for node, found in zip(nodes, draws, strict=True) if node != "deviance"
    }
