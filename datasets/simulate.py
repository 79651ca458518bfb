"""Write the simulated example data: `python datasets/simulate.py [FOLDER]`.

Each function's defaults are the true values, named as the nodes of its model.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd


def growth(
    rng: np.random.Generator,
    alpha_c: float = -0.3,
    alpha_sd: float = 0.6,
    beta_c: float = 0.95,
    beta_sd: float = 0.08,
    sigma: float = 0.4,
) -> pd.DataFrame:
    plants, weeks = 12, np.arange(2, 11, 2)
    # Fertilizer accounts for part of the spread of the intercepts, which the model treats as random.
    fertilized = np.arange(plants) < plants // 2
    alpha = alpha_c + alpha_sd * (0.8 * np.where(fertilized, 1, -1) + 0.6 * rng.normal(size=plants))
    beta = rng.normal(beta_c, beta_sd, plants)
    root = rng.normal(alpha[:, None] + beta[:, None] * weeks, sigma)
    return pd.DataFrame(
        {
            "root": root.ravel().round(1),
            "week": np.tile(weeks, plants),
            "plant": np.repeat([f"ID{i + 1}" for i in range(plants)], weeks.size),
            "fertilizer": np.repeat(np.where(fertilized, "added", "control"), weeks.size),
        }
    )


def occupancy(
    rng: np.random.Generator, alpha: float = 0.3, beta: float = 1.0, p: float = 0.45
) -> pd.DataFrame:
    sites, visits = 150, 4
    forest = rng.normal(size=sites).round(2)
    occupied = rng.random(sites) < 1 / (1 + np.exp(-(alpha + beta * forest)))
    detected = occupied[:, None] & (rng.random((sites, visits)) < p)
    return pd.DataFrame(
        {
            "site": np.repeat([f"S{i + 1}" for i in range(sites)], visits),
            "visit": np.tile(np.arange(1, visits + 1), sites),
            "y": detected.ravel().astype(int),
            "forest": np.repeat(forest, visits),
        }
    )


def capture_recapture(rng: np.random.Generator, phi: float = 0.75, p: float = 0.5) -> pd.DataFrame:
    occasions = np.arange(1, 7)
    first = np.repeat(occasions[:-1], 30)
    last_alive = first + rng.geometric(1 - phi, first.size) - 1
    at_large = (occasions > first[:, None]) & (occasions <= last_alive[:, None])
    caught = (occasions == first[:, None]) | (at_large & (rng.random(at_large.shape) < p))
    return pd.DataFrame(
        {
            "animal": np.repeat([f"A{i + 1}" for i in range(first.size)], occasions.size),
            "occasion": np.tile(occasions, first.size),
            "y": caught.ravel().astype(int),
            "first": np.repeat(first, occasions.size),
        }
    )


def survival(
    rng: np.random.Generator, alpha: float = -2.0, beta: float = -0.7, shape: float = 1.5
) -> pd.DataFrame:
    subjects = 120
    treated = np.arange(subjects) % 2
    # BUGS's Weibull has the survival function exp(-lambda * time^shape).
    time = ((rng.exponential(size=subjects) / np.exp(alpha + beta * treated)) ** (1 / shape)).round(3)
    follow_up = rng.uniform(3, 9, subjects).round(1)
    censored = time > follow_up
    return pd.DataFrame(
        {
            "time": np.where(censored, np.nan, time),
            "follow_up": follow_up,
            "censored": censored.astype(int),
            "treated": treated,
        }
    )


def colony(rng: np.random.Generator, r_mean: float = -0.03, r_sd: float = 0.08) -> pd.DataFrame:
    years = np.arange(2001, 2026)
    log_size = np.log(300) + np.cumsum([0, *rng.normal(r_mean, r_sd, years.size - 1)])
    counts = pd.DataFrame({"year": years, "nests": rng.poisson(np.exp(log_size))})
    # As in a real survey, a year that was missed has no row.
    return counts[~counts["year"].isin([2009, 2020])]


def main(folder: Path) -> None:
    simulators: list[Callable[..., pd.DataFrame]] = [growth, occupancy, capture_recapture, survival, colony]
    for seed, simulate in enumerate(simulators, start=1):
        frame = simulate(np.random.default_rng(seed))
        frame.to_csv(folder / f"{simulate.__name__}.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
