"""Nodes that are added to a fit afterwards, as BUGS expressions in its other nodes."""

import operator
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from jagsbridge.arrays import Cells, ChainValues, Values
from jagsbridge.bugs.parser import parse_expression
from jagsbridge.bugs.source import Source
from jagsbridge.bugs.tree import (
    Deterministic,
    Name,
    Program,
    inputs_of,
    map_statement,
    names_in,
    relations_in,
    variables_in,
)
from jagsbridge.data.variable import Variable
from jagsbridge.errors import ModelError, did_you_mean, option, warn
from jagsbridge.model.axes import Axes
from jagsbridge.model.checks.language import check_language
from jagsbridge.model.graph import Graph, select
from jagsbridge.model.model import Model
from jagsbridge.model.reading import plain, rebind
from jagsbridge.model.selection import CellFinder
from jagsbridge.posterior.catalogue import Catalogue
from jagsbridge.posterior.draws import Sample
from jagsbridge.posterior.labelling import Labeller, public_name
from jagsbridge.posterior.record import Record


def with_derived(record: Record, model: Model, expressions: Mapping[str, str]) -> Record:
    """Return the record with a further node for each BUGS expression."""
    if not expressions:
        return record
    catalogue = Catalogue(record, model)
    _check_names(catalogue, expressions)
    # Earlier ones are worked out again, so that all share any draws of nodes that the fit does not hold.
    definitions = {**dict(record.derived), **expressions}
    formulas = _as_model(catalogue, definitions, list(expressions))
    graph = formulas.graph_for("Deriving")
    read = {name: cells for name, cells in _cells_read(graph).items() if name not in definitions}
    if unmonitored := {name: cells for name, cells in read.items() if not catalogue.holds(name, cells)}:
        sample = record.sample(model.graph_for("A node that `params` left out"))
        _warn_if_redrawn(catalogue, sample, unmonitored)
        if len(sample.draws) < record.n_draws:
            record = record.thinned(0, sample.draws.step)
    n_chains = record.posterior.sizes["chain"]
    inputs = Sample(graph, n_chains, range(record.n_draws), Catalogue(record, model).draws_of(read))
    results = inputs.gather(expressions, lambda values, _: {name: values[name] for name in expressions})
    _warn_if_undefined(results, expressions)
    arrays = {name: found.reshape(n_chains, -1, *graph.shapes[name]) for name, found in results.items()}
    posterior = record.posterior.assign(Labeller(formulas).dataset(arrays, inputs.draws).data_vars)
    return replace(record, posterior=posterior, derived=tuple(definitions.items()))


def with_derived_relations(catalogue: Catalogue) -> Model:
    """Return the fit's model, with a further line for each derived node that follows from its own."""
    model = catalogue.model
    definitions = dict(catalogue.record.derived)
    if not definitions or model.graph is None:
        return model
    formulas = _as_model(catalogue, definitions, [])
    lines = model.source.lines
    defined = set(model.shapes)
    relations = []
    for relation, _ in relations_in(formulas.program.model):
        own = map_statement(relation, lambda name: replace(name, text=catalogue.own_names[name.text]))
        # JAGS's deviance is no node of the model.
        if names_in(*inputs_of(own)) <= defined:
            defined.add(own.target.text)
            relations.append(replace(own, line=len(lines) + relation.line))
    source = replace(model.source, text="\n".join([*lines, formulas.source.text]))
    program = replace(model.axes.program, model=(*model.program.model, *relations))
    return rebind(source, program, model.data)


def changed_nodes(catalogue: Catalogue, before: Values, after: Values) -> frozenset[str]:
    """Return the variables, derived ones included, that differ between two sets of the parameters' draws."""
    graph = catalogue.model.graph_for("Deriving")
    definitions = dict(catalogue.record.derived)
    formulas = _as_model(catalogue, definitions, []).graph_for("Deriving") if definitions else None

    def nodes_at(point: Values) -> Values:
        # The same stream gives the same draws of predictive nodes, unless their parents differ.
        values = graph.simulate(point, catalogue.rng(), max(map(len, point.values())))
        values = {public_name(name): draws for name, draws in values.items()}
        return formulas.complete(values) if formulas else values

    first, second = nodes_at(before), nodes_at(after)
    return frozenset(name for name in first if not np.allclose(first[name], second[name], 1e-9, 0, True))


def _warn_if_redrawn(catalogue: Catalogue, sample: Sample, computed: Cells) -> None:
    """Warn if an unmonitored predictive node is drawn anew, though a monitored node used its old draws."""
    graph = sample.graph
    own = catalogue.own_names

    def predictive_ancestors(graph: Graph, cells: Cells) -> set[tuple[str, int]]:
        roots = graph.masks()
        for name, chosen in cells.items():
            roots[own[name]][chosen] = True
        ancestry = graph.ancestry(roots)
        return {
            (plate.name, int(cell)) for plate in select(predictive, ancestry) for cell in plate.target.flat
        }

    predictive = [plate for plate in graph.predictive if plate.name not in sample.variables]
    unheld = replace(graph, plates=[plate for plate in graph.plates if plate.name not in sample.variables])
    if not (redrawn := predictive_ancestors(unheld, computed)):
        return
    for name in (str(name) for name in catalogue.record.posterior if own[str(name)] in graph.shapes):
        if shared := redrawn & predictive_ancestors(
            graph, {name: np.flatnonzero(catalogue.monitored_columns(name) >= 0)}
        ):
            cause = min(shared)[0]
            warn(
                f"The fit does not hold all of `{cause}`, so it is drawn anew. What you derive from it has "
                f"the right distribution, but does not match the monitored `{name}` draw by draw. To use "
                f"them together, fit again with `{cause}` in `{option('params')}`."
            )
            return


def _check_names(catalogue: Catalogue, expressions: Mapping[str, str]) -> None:
    dimensions = {dim for dim, _ in Labeller(catalogue.model).dimensions.values()}
    taken = {*catalogue.own_names, *catalogue.record.posterior.dims, *dimensions, "deviance"}
    for name, text in expressions.items():
        if not isinstance(text, str):
            raise ValueError(f'`{name}` must be a BUGS expression as text, as in "exp(b)"; it is {text!r}.')
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9._]*", name):
            raise ModelError(f"{name!r} is no BUGS name. Use a letter, and then letters, digits, `.` or `_`.")
        if name in taken:
            raise ModelError(
                f"The fit already has a node or a dimension called `{name}`. Choose another name."
            )


def _as_model(catalogue: Catalogue, definitions: Mapping[str, str], new: list[str]) -> Model:
    """Return the definitions as a model, whose data are the fit's nodes with NaN for all that varies."""
    source = Source("\n".join(f"{name} <- {' '.join(text.split())}" for name, text in definitions.items()))
    relations = []
    defined = {*catalogue.own_names}
    for line, (name, text) in enumerate(definitions.items(), 1):
        numbered = _with_positions(catalogue, text, is_quiet=name not in new)
        expression = parse_expression(numbered, f"the expression for `{name}`")
        if strays := sorted(names_in(expression) - defined):
            raise ModelError(
                f"`{name} <- {text}` uses `{strays[0]}`, which is not a node of the model."
                f"{did_you_mean(strays[0], defined)}"
            )
        relations.append(Deterministic(Name(name), expression, line=line))
        defined.add(name)
    program = Program(tuple(relations))
    check_language(source, program, catalogue.record.settings.modules, {})
    data = {name: _as_input(catalogue, name) for name in sorted(variables_in(program) - definitions.keys())}
    formulas = rebind(source, program, data)
    if formulas.graph is None:
        raise ModelError(f"This cannot be derived: {formulas.unsupported}.")
    # Labels carry along whole arrays only once their ranks are known.
    ranked = plain({name: np.empty(formulas.shapes[name]) for name in definitions})
    return replace(formulas, axes=Axes(program, data | ranked))


def _with_positions(catalogue: Catalogue, text: str, is_quiet: bool) -> str:
    """Return the text with each label among its subscripts, as in `d[No contact]`, as a position."""
    for opening in reversed(list(re.finditer(r"([A-Za-z][\w.]*)\s*\[", text))):
        if opening[1] not in catalogue.own_names or not (grid := catalogue.grid(opening[1])).shape:
            continue
        # A label may hold a bracket itself, so the subscripts end where they hold the most labels.
        readings = []
        for end in (at for at in range(opening.end(), len(text)) if text[at] == "]"):
            with suppress(ModelError):
                parts = grid.subscripts(text[opening.end() : end])
                readings.append((sum(map(operator.contains, grid.by_label, parts)), end, parts))
        n_labels, end, parts = max(readings, key=lambda reading: reading[0], default=(0, 0, []))
        if n_labels:
            positions = [_position(catalogue, grid, axis, part, is_quiet) for axis, part in enumerate(parts)]
            text = text[: opening.end()] + ",".join(positions) + text[end:]
    return text


def _position(catalogue: Catalogue, grid: CellFinder, axis: int, subscript: str, is_quiet: bool) -> str:
    """Return the position of a subscript that is a label. A node's name, or a number in range, stays."""
    labels = grid.by_label[axis]
    if subscript not in labels or subscript in catalogue.own_names:
        return subscript
    position = str(labels[subscript] + 1)
    if not (subscript.isdecimal() and 1 <= int(subscript) <= grid.shape[axis]):
        return position
    if subscript != position and not is_quiet:
        warn(
            f"In a subscript of `{grid.name}`, {subscript} is a position, as in any BUGS code: the one with "
            f"the label {list(labels)[int(subscript) - 1]}. For the label {subscript}, write "
            f"{position}:{position}."
        )
    return subscript


def _as_input(catalogue: Catalogue, name: str) -> Variable:
    """Return a variable of the fit as data for the definitions, with NaN in the cells that vary."""
    model = catalogue.model
    own = catalogue.own_names[name]
    if name in catalogue.record.posterior or own not in model.shapes:
        values = np.full(catalogue.grid(name).shape, np.nan)
    else:
        values = model.graph.known[own].reshape(model.shapes[own]) if model.graph else model.data[own].values
    dimensions = Labeller(model).dimensions
    axes = [dimensions.get((own, axis)) for axis in range(values.ndim)]
    return Variable(values, tuple(found and found[1].to_flat_index().rename(found[0]) for found in axes))


def _cells_read(graph: Graph) -> Cells:
    """Return the cells whose values the definitions need, and the data do not give."""
    read = graph.ancestry(graph.masks(graph.plates))
    cells = {name: np.flatnonzero(mask & np.isnan(graph.known[name][0])) for name, mask in read.items()}
    return {name: found for name, found in cells.items() if len(found)}


def _warn_if_undefined(results: ChainValues, expressions: Mapping[str, str]) -> None:
    for name, draws in results.items():
        shares = np.isnan(draws).mean(axis=(0, 1))
        # A cell that a ragged array lacks is NaN throughout, and no news.
        if share := 1 if shares.min() == 1 else (shares % 1).max():
            warn(
                f"`{name} <- {expressions[name]}` is undefined in {share:.1%} of the "
                "draws, and is NaN there. An argument left its range, as a negative number does in `log`, "
                "or the model does not define a cell that it reads."
            )
