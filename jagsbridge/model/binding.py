"""Join a program to the data that it uses."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from jagsbridge.arrays import FloatArray
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import Program, random_relations, targets_in, variables_in
from jagsbridge.data.variable import Variable
from jagsbridge.errors import ModelError
from jagsbridge.model.axes import Axes
from jagsbridge.model.builtins.functions import TooLarge, first_unsupported
from jagsbridge.model.checks.inputs import bad_index_error, check_infinities, fitted_ranks, inferred_limits
from jagsbridge.model.checks.labels import check_alignment
from jagsbridge.model.checks.observations import check_responses
from jagsbridge.model.checks.structure import check_structure
from jagsbridge.model.checks.values import check_results, check_values
from jagsbridge.model.counts import rounded_counts
from jagsbridge.model.model import Model
from jagsbridge.model.unroll import BadIndex, Unsupported, unroll


def bind(source: Source, program: Program, inputs: Mapping[str, Variable], rng: Generator) -> Model:
    """Take what the program uses from the inputs, infer its loop limits and run its data block."""
    data = {name: inputs[name] for name in sorted(variables_in(program)) if name in inputs}
    data = fitted_ranks(source, program, data)
    check_infinities(program, data)
    check_responses(source, program, data, inputs.keys())
    axes = Axes(program, data)
    check_alignment(axes)
    data = data | plain(inferred_limits(source, axes, inputs.keys()))
    if program.data:
        before = _unrolled(Model(source, Program(program.data, (), program.declarations), data, axes))
        if before.graph is None:
            if random_relations(program.data):
                raise ModelError(
                    f"The data block cannot be run once for all chains: {before.unsupported}. "
                    "Make these data beforehand."
                )
            return replace(before, program=program)
        check_structure(before)
        check_values(before)
        values = before.graph.without_observations().simulate({}, rng, 1)
        check_results(before, values)
        made = targets_in(program.data) & values.keys()
        results = plain({name: values[name].reshape(before.graph.shapes[name]) for name in made})
        data = results | {name: variable for name, variable in data.items() if name not in made}
    return _unrolled(Model(source, replace(program, data=()), data, axes))


def rebind(source: Source, program: Program, data: dict[str, Variable]) -> Model:
    """Rebuild a fit's model from its bound data, without the checks."""
    if not targets_in(program.data) <= data.keys():
        return Model(source, program, data, Axes(program, data), None, "its data block cannot be followed")
    return _unrolled(Model(source, replace(program, data=()), data, Axes(program, data)))


def plain(values: Mapping[str, FloatArray | int]) -> dict[str, Variable]:
    """Wrap the values as variables without labels."""
    return {
        name: Variable(np.array(value, dtype=float), (None,) * np.ndim(value))
        for name, value in values.items()
    }


def _unrolled(model: Model) -> Model:
    """The model with its graph, and its counts exactly whole. Only a graph says which cells are counts."""
    first = _with_graph(model)
    with np.errstate(all="ignore"):
        rounded = rounded_counts(first)
    return _with_graph(replace(model, data=model.data | rounded)) if rounded else first


def _with_graph(model: Model) -> Model:
    """The model with its graph, or with the reason why the evaluator does not support it."""
    program = model.program
    used = variables_in(replace(program, declarations=()))
    declared = [name for name in program.declarations if name.text in used]
    try:
        if found := first_unsupported(program.model):
            raise Unsupported(*found)
        graph = unroll(program.model, declared, {name: found.values for name, found in model.data.items()})
    except Unsupported as error:
        return replace(model, unsupported=f"in {model.source.at(error.line)}, {error.reason}")
    except BadIndex as index:
        raise bad_index_error(model, index) from None
    except TooLarge as error:
        raise ModelError(f"{model.source.at(error.line)}: {error.problem}") from None
    return replace(model, graph=graph)
