"""Move a prior to another scale, as from `tau` to `sigma`, by inverting the formulas between them."""

from collections.abc import Iterator

import numpy as np

from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import Call, Deterministic, Expression, Name, Number, Relation, call, walk
from jagsbridge.errors import ModelError
from jagsbridge.model.builtins.functions import INVERSE_LINKS
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, select
from jagsbridge.model.model import Model
from jagsbridge.posterior.draws import Sample

_INVERSES = INVERSE_LINKS | {inverse: link for link, inverse in INVERSE_LINKS.items()} | {"neg": "neg"}
_CHECKED_DRAWS = 300


def inverted(model: Model, sample: Sample, relation: Deterministic) -> dict[int, Relation | None]:
    """Return the changes that make a formula's target the origin of the nodes that it was computed from.

    Each is by the identity of the relation that it replaces. None drops the old prior.
    """
    graph = sample.graph
    plates = [plate for plate in graph.plates if plate.relation is relation]
    sources = {part for plate in plates for part in _unknowns(graph, plate, plate.expression)}
    source = sources.pop() if len(sources) == 1 else None
    formula = source and _solved(plates[0].expression, source, relation.target)
    if not source or not formula or not _undoes(sample, plates, source, formula):
        raise ModelError(
            f"{model.source.at(relation.line)}: `{expression_text(relation.target)}` is no one-to-one "
            "function of a single node, as `1 / sqrt(tau)` is of `tau`, so a prior cannot be moved to it. "
            "Name a node that stands before a `~`."
        )
    changes: dict[int, Relation | None] = {id(relation): Deterministic(source, formula, line=relation.line)}
    for origin in _definitions(model, plates, source):
        if isinstance(origin, Deterministic):
            changes |= inverted(model, sample, origin)
        else:
            changes[id(origin)] = None
    return changes


def _unknowns(graph: Graph, plate: Plate, expression: Expression) -> Iterator[Name]:
    """Yield the references in the expression whose values the data do not give."""
    for part in walk(expression):
        if isinstance(part, Name) and np.isnan(graph.scope(plate).value(part)).any():
            yield part


def _solved(expression: Expression, unknown: Name, value: Expression) -> Expression | None:
    """Solve `expression = value` for the unknown, with the positive root of a square; or return None."""
    if expression == unknown:
        return value
    if not isinstance(expression, Call):
        return None
    inner, *others = (part for part in expression.arguments if unknown in walk(part))
    known = [part for part in expression.arguments if unknown not in walk(part)]
    is_first = expression.arguments[0] == inner
    match expression.function, others:
        case "*", _ if all(other == inner for other in others):
            value = call("/", value, call("*", *known) if len(known) > 1 else known[0]) if known else value
            value = call("pow", value, Number(1 / (1 + len(others)))) if others else value
        case "+", []:
            value = call("-", value, call("+", *known) if len(known) > 1 else known[0])
        case "-", []:
            value = call("+", value, *known) if is_first else call("-", *known, value)
        case "/", []:
            value = call("*", value, *known) if is_first else call("/", *known, value)
        case "/", [_]:
            # As in `1 / sigma / sigma`, whose left part is solved with the right one moved into it.
            match inner:
                case Call("/", (top, bottom)) if bottom == others[0]:
                    return _solved(call("/", top, call("*", bottom, bottom)), unknown, value)
            return None
        case "pow" | "^", [] if is_first:
            value = call("pow", value, call("/", Number(1), *known))
        case "pow" | "^", []:
            value = call("/", call("log", value), call("log", *known))
        case "sqrt", []:
            value = call("pow", value, Number(2))
        case function, [] if function in _INVERSES:
            value = call(_INVERSES[function], value)
        case _:
            return None
    return _solved(inner, unknown, value)


@np.errstate(all="ignore")
def _undoes(sample: Sample, plates: list[Plate], source: Name, formula: Expression) -> bool:
    """Whether the formula gives the source's sign back at the fit's draws, which a square may have lost."""
    graph = sample.graph
    few = sample.thinned_to(_CHECKED_DRAWS)
    values = graph.simulate(few.values(slice(None)), np.random.default_rng(0), len(few), [plates[0].name])
    for plate in plates:
        scope = graph.scope(plate, values)
        if (
            source not in plate.cells
            or (np.sign(scope.value(formula)) * np.sign(scope.value(source)) < 0).any()
        ):
            return False
    return True


def _definitions(model: Model, plates: list[Plate], source: Name) -> list[Relation]:
    """Return the relations that define the cells that the plates read, one for one, and no others."""
    graph = model.graph_for("Moving a prior")
    masks = graph.masks()
    for plate in plates:
        masks[source.text][plate.cells[source]] = True
    relations = {id(plate.relation): plate.relation for plate in select(graph.plates, masks)}
    defined = sum(plate.target.size for plate in graph.plates if id(plate.relation) in relations)
    if not defined == masks[source.text].sum() == sum(plate.target.size for plate in plates):
        raise ModelError(
            f"{model.at(plates[0])}: these nodes do not pair off with those of the line that defines "
            f"`{source.text}`, so the prior cannot be moved. Write both in loops of the same length."
        )
    return list(relations.values())
