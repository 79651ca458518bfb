"""Values that new data give for the model's own nodes, in place of what the model would make of them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from jagsbridge.bugs.tree import (
    Call,
    Deterministic,
    Name,
    Program,
    Relation,
    ancestors_of,
    map_relations,
    random_relations,
    targets_in,
)
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError, listing
from jagsbridge.model.evaluate import right_side
from jagsbridge.model.model import Model


def nodes_of(model: Model) -> set[str]:
    """The variables that the model defines, other than its responses."""
    defined = targets_in(model.axes.program.data + model.program.model)
    return defined & model.shapes.keys() - set(model.responses)


def given_nodes(model: Model, offered: Collection[str], wanted: Collection[str]) -> list[str]:
    statements = model.axes.program.data + model.program.model
    names = sorted(nodes_of(model).intersection(offered))
    random = {relation.target.text for relation in random_relations(statements)}
    effective = ancestors_of({*random, *wanted}, statements)
    for name in names:
        if name not in effective:
            sources = sorted(ancestors_of([name], statements, through_random=False) & random)
            instead = f", or give what it is computed from: {listing(sources)}" if sources else ""
            raise DataError(
                f"new_data gives `{name}`, but the model only reports it, so its value would change "
                f"nothing. Drop it{instead}."
            )
    return names


def with_nodes_as_inputs(model: Model, names: Collection[str]) -> Model:
    """With an entry in its data for each of the nodes, so that new values are matched as any input's are."""
    graph = model.graph_for("Prediction")
    entries = {
        name: Variable(
            graph.known[name].reshape(graph.shapes[name]),
            tuple(model.axes.labels.get((name, axis)) for axis in range(len(graph.shapes[name]))),
        )
        for name in names
    }
    return replace(model, data=entries | model.data)


def check_shape(name: str, given: Variable, shape: tuple[int, ...]) -> None:
    if given.values.shape != shape:
        raise DataError(
            f"`{name}` has the shape {given.values.shape} in new_data, but for these data the model makes it "
            f"{shape}. Give that many values, or a single one for all."
        )


def with_given_values(program: Program, given: Mapping[str, Variable]) -> tuple[Program, dict[str, Variable]]:
    """The program with the nodes read from data, and those data.

    A stochastic node that is given only in part keeps its distribution, and `carried` sets its cells.
    """
    data = {}
    for name, variable in given.items():
        is_open = np.isnan(variable.values)
        data[f"{name} in new_data"] = replace(variable, values=np.where(is_open, 0, variable.values))
        data[f"{name} is given"] = replace(variable, values=np.where(is_open, 0.0, 1.0))

    def reading(relation: Relation) -> Relation:
        target = relation.target
        if target.text not in given:
            return relation
        value = Name(f"{target.text} in new_data", target.subscripts)
        if not np.isnan(given[target.text].values).any():
            return Deterministic(target, value, line=relation.line)
        if isinstance(relation, Deterministic):
            is_given = Name(f"{target.text} is given", target.subscripts)
            either = Call("ifelse", (is_given, value, right_side(relation)))
            return Deterministic(target, either, line=relation.line)
        return relation

    changed = replace(
        program, data=map_relations(program.data, reading), model=map_relations(program.model, reading)
    )
    return changed, data
