"""Values that new data give for the model's own nodes, in place of what the model would make of them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from jagsbridge.bugs import tree
from jagsbridge.bugs.tree import Call, Deterministic, Expression, Name, Number, Program, Relation, Statement
from jagsbridge.data.variable import Variable
from jagsbridge.errors import DataError, listing
from jagsbridge.model.axes import is_range
from jagsbridge.model.evaluate import right_side
from jagsbridge.model.model import Model


def source_of(name: str) -> str:
    """The variable from which a node reads the values that are given for it."""
    return f"{name} in new_data"


def statements_of(model: Model) -> tuple[Statement, ...]:
    """The statements of the data block, followed by those of the model block."""
    return model.axes.program.data + model.program.model


def nodes_of(model: Model) -> set[str]:
    """The variables that the model defines, other than its responses."""
    return (tree.targets_in(statements_of(model)) & model.shapes.keys()) - set(model.responses)


def formulas_of_data_block(model: Model) -> set[str]:
    """The data block's results that follow from its inputs, as standardised covariates do."""
    block = model.axes.program.data
    drawn = {relation.target.text for relation in tree.random_relations(block)}
    return tree.targets_in(block) - drawn - tree.targets_in(model.program.model)


def given_nodes(model: Model, offered: Collection[str], wanted: Collection[str]) -> list[str]:
    """The model's nodes that the new data offer values for. One that affects nothing is refused."""
    statements = statements_of(model)
    names = sorted(nodes_of(model).intersection(offered))
    random = {relation.target.text for relation in tree.random_relations(statements)}
    effective = tree.ancestors_of({*random, *wanted}, statements)
    for name in names:
        if name not in effective:
            sources = sorted(tree.ancestors_of([name], statements, through_random=False) & random)
            instead = f", or give what it is computed from: {listing(sources)}" if sources else ""
            raise DataError(
                f"new_data gives `{name}`, but the model only reports it, so its value would change "
                f"nothing. Drop it{instead}."
            )
    return names


def with_nodes_as_inputs(model: Model, names: Collection[str]) -> Model:
    """The model with the named nodes among its data, so that their new values are matched like inputs."""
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


def with_given_values(
    program: Program, given: Mapping[str, Variable], scalars: Collection[str]
) -> tuple[Program, dict[str, Variable]]:
    """The program with the nodes read from data, and those data.

    A stochastic node that is given only in part keeps its distribution, and its cells are set later.
    """
    data = {}
    for name, variable in given.items():
        is_missing = np.isnan(variable.values)
        data[source_of(name)] = replace(variable, values=np.where(is_missing, 0, variable.values))
        data[f"{name} is given"] = replace(variable, values=np.where(is_missing, 0.0, 1.0))

    def reading(relation: Relation) -> Relation:
        target = relation.target
        if target.text not in given:
            return relation
        values = given[target.text].values
        value = Name(source_of(target.text), target.subscripts)
        if target.text in scalars and target.subscripts and all(map(_is_position, target.subscripts)):
            # It then fills as many cells as the loops come to define.
            value = Name(source_of(target.text), (Number(1),) * values.ndim)
        if not np.isnan(values).any():
            return Deterministic(target, value, line=relation.line)
        if isinstance(relation, Deterministic):
            is_given = Name(f"{target.text} is given", target.subscripts)
            either = Call("ifelse", (is_given, value, right_side(relation)))
            return Deterministic(target, either, line=relation.line)
        return relation

    data_block, model_block = (tree.map_relations(block, reading) for block in (program.data, program.model))
    return replace(program, data=data_block, model=model_block), data


def _is_position(subscript: Expression | None) -> bool:
    return subscript is not None and not is_range(subscript)
