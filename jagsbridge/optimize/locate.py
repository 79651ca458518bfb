"""Roughly where a posterior lies and how wide it is, in whatever units the data have.

It only steers probes and scales, so its errors can never change the posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray, IntArray, Values
from jagsbridge.model.graph import Graph, inputs_to
from jagsbridge.modes.mode import Mode
from jagsbridge.modes.roles import is_constrained, is_continuous
from jagsbridge.plan.plan import Plan

N_STEPS = 4
# The cells of a larger variable are probed together.
_MOST_SINGLE_CELLS = 4


@dataclass(frozen=True, eq=False)
class Location:
    # One draw, at which the model is possible.
    centre: Values
    # N_STEPS random moves from there, each of about the posterior's own size.
    steps: Values

    def scales(self, name: str) -> FloatArray:
        return np.asarray(np.abs(self.steps[name]).mean(axis=0))


def axes_of(graph: Graph) -> Iterator[tuple[str, IntArray]]:
    """The continuous parameters, as single cells or as the many cells of one relation."""
    for plate in filter(is_continuous, graph.parameters):
        cells = plate.target.ravel()
        is_split = len(cells) <= _MOST_SINGLE_CELLS and not is_constrained(plate)
        yield from ((plate.name, own) for own in (cells[:, None] if is_split else cells[None]))


def locate(plan: Plan, mode: Mode | None, rng: Generator) -> Location:
    """The place of the mode. Any of the plan's parameters that it lacks are at their first start."""
    graph, centre = plan.graph, {name: values[:1] for name, values in plan.start_point.items()}
    steps = {name: np.zeros((N_STEPS, values.shape[1])) for name, values in centre.items()}
    if mode:
        summation = mode.surface.summation
        # At their modes, effects would lie too close together.
        drawn = mode.at(mode.position[None], rng)
        centre |= {
            name: drawn[name] for name in drawn.keys() - (summation.ranges.keys() if summation else set())
        }
        steps |= _steps_about(mode, rng)
    values, bounds = graph.complete(centre, inputs_to(graph.parameters)), graph.bounds(centre)
    for plate in filter(is_continuous, graph.parameters):
        here, own = centre[plate.name][:, plate.target], steps[plate.name][:, plate.target]
        if is_constrained(plate) or not own.any():
            # Supports are convex, so a step towards a draw from the prior stays inside.
            drawn_from_prior = graph.scope(plate, values).draw(rng, N_STEPS).reshape(own.shape)
            own = np.nan_to_num(drawn_from_prior - here, posinf=0, neginf=0) / 10
        if not is_constrained(plate):
            room = np.abs(bounds[plate.name][:, plate.target] - here).min(axis=0) / 2
            own = own.clip(-room, room)
        steps[plate.name][:, plate.target] = own
    return Location(centre, steps)


def _steps_about(mode: Mode, rng: Generator) -> Values:
    """Random moves of the scalars, and of the effects given the scalars."""
    steps = {name: np.zeros((N_STEPS, values.shape[1])) for name, values in mode.point.items()}
    moves = [(mode.scalars, rng.normal(size=(N_STEPS, len(mode.basis))) @ mode.own_normal[1])]
    for effects in mode.surface.effects:
        sds = mode.context.sds[effects.name]
        moves.append((effects.transform, sds * rng.normal(size=(N_STEPS, sds.shape[1]))))
    for transform, working in moves:
        steps = transform.written(steps, working * transform.slopes(transform.read(mode.point)))
    return steps
