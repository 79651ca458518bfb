"""Times one model of beyond_jags.py in PyMC with nutpie. Arguments: its name, two .npz files and a seed."""

import sys
import time

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gammaln

# An N-mixture's counts are summed this far above each site's largest.
UNSEEN = 30


def coefficients(name):
    return pm.Normal(name, 0, np.sqrt(10), shape=2)


def occupancy(y, forest, wind, **_):
    a, b = coefficients("a"), coefficients("b")
    present, detection = b[0] + b[1] * forest, a[0] + a[1] * wind
    if_present = -pt.softplus(-present) + (y * detection - pt.softplus(detection)).sum(axis=1)
    seen = y.any(axis=1)
    never_seen = pt.logaddexp(if_present[~seen], -pt.softplus(present[~seen]))
    pm.Potential("y", if_present[seen].sum() + never_seen.sum())


def n_mixture(y, forest, wind, **_):
    a, b = coefficients("a"), coefficients("b")
    log_mean, detection = b[0] + b[1] * forest, a[0] + a[1] * wind
    n = y.max(axis=1)[:, None] + np.arange(UNSEEN)
    constants = (y.shape[1] - 1) * gammaln(n + 1) - gammaln(n[..., None] - y[:, None] + 1).sum(axis=2)
    log_ratio = log_mean - pt.softplus(detection).sum(axis=1)
    sums = pt.logsumexp(constants + n * log_ratio[:, None], axis=1)
    pm.Potential("y", (sums - pt.exp(log_mean) + (y * detection).sum(axis=1)).sum())


def cjs(y, mass, first, **_):
    b, p = coefficients("b"), pm.Uniform("p")
    phi, occasions = pt.sigmoid(b[0] + b[1] * mass), y.shape[1]
    last = occasions - y[:, ::-1].argmax(axis=1)
    recaptures = y.sum(axis=1) - 1
    never_again = pt.ones_like(phi)
    for occasion in range(occasions - 1, 0, -1):
        never_again = pt.where(last <= occasion, 1 - phi + phi * (1 - p) * never_again, never_again)
    detections = recaptures.sum() * pt.log(p) + (last - first - recaptures).sum() * pt.log1p(-p)
    pm.Potential("y", ((last - first) * pt.log(phi) + pt.log(never_again)).sum() + detections)


def meta_analysis(control, treated, size, **_):
    d, sigma = pm.Normal("d", 0, 100), pm.Uniform("sigma", 0, 5)
    mu, standard = pm.Normal("mu", 0, 100, shape=len(size)), pm.Normal("standard", shape=len(size))
    pm.Binomial("control", size, logit_p=mu, observed=control)
    pm.Binomial("treated", size, logit_p=mu + d + sigma * standard, observed=treated)


def logistic_glmm(y, x, group, **_):
    b, sigma = coefficients("b"), pm.Uniform("sigma", 0, 5)
    # With 100 rows in a group, centred effects mix best.
    intercepts = pm.Normal("intercepts", b[0], sigma, shape=int(group.max()))
    pm.Bernoulli("y", logit_p=intercepts[group - 1] + b[1] * x, observed=y)


def main(name, data, result, seed):
    models = {model.__name__: model for model in (occupancy, n_mixture, cjs, meta_analysis, logistic_glmm)}
    arrays = dict(np.load(data))
    began = time.perf_counter()
    with pm.Model() as model:
        models[name](**arrays)
    compiled = nutpie.compile_pymc_model(model)
    compiled_at = time.perf_counter()
    posterior = nutpie.sample(compiled, draws=2000, chains=2, seed=int(seed), progress_bar=False).posterior
    ended = time.perf_counter()
    draws = {variable: posterior[variable].values for variable in posterior.data_vars}
    np.savez(result, seconds=ended - began, sampling_seconds=ended - compiled_at, **draws)


if __name__ == "__main__":
    main(*sys.argv[1:])
