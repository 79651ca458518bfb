"""Whether every cell that is read is defined exactly once, and not in terms of itself."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from jagsbridge.arrays import BoolArray, IntArray
from jagsbridge.bugs.tree import Expression, Name, children_of, names_in, parts_of
from jagsbridge.errors import DataError, ModelError, either, listing, warn
from jagsbridge.model.axes import subscripts_in
from jagsbridge.model.checks.censoring import coding_of
from jagsbridge.model.checks.inputs import group_remedy
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import Graph, inputs_to, select
from jagsbridge.model.model import Model

# JAGS walks a chain of deterministic nodes recursively, and an 8 MB stack overflows before 90,000.
MAX_RECURSION = 80_000


def node_name(graph: Graph, name: str, cell: int) -> str:
    """A cell as JAGS names it, such as `b[2,1]`."""
    shape = graph.shapes[name]
    return f"{name}[{','.join(str(at + 1) for at in np.unravel_index(cell, shape))}]" if shape else name


def check_structure(model: Model) -> None:
    """Refuse cells that are defined twice or never, cycles, and recursions too deep for JAGS."""
    graph = model.graph_for("Checking")
    definitions: dict[str, list[Plate]] = defaultdict(list)
    for plate in graph.plates:
        definitions[plate.name].append(plate)
        _check_against_data(model, plate)
    for plates in definitions.values():
        _check_defined_once(model, graph, plates)
    for plate, name, cells in _undefined_reads(graph, graph.plates):
        if name not in model.data or not graph.observed:
            raise _undefined(model, graph, plate, name, cells)
    # A gap in the data matters only if an observation depends on it.
    for plate, name, cells in _undefined_reads(graph, select(graph.plates, graph.informative)):
        raise _undefined(model, graph, plate, name, cells)
    _check_cycles(model, graph)
    _check_depths(model, graph)


def has_gaps(model: Model) -> bool:
    """Whether some node reads a missing value that has no distribution."""
    return model.graph is not None and any(_undefined_reads(model.graph, model.graph.plates))


def _undefined_reads(graph: Graph, plates: list[Plate]) -> Iterator[tuple[Plate, str, IntArray]]:
    """Each plate and variable, with the cells that it reads and that neither the data nor the model give."""
    defined = graph.masks(graph.plates)
    available = {name: defined[name] | ~np.isnan(known[0]) for name, known in graph.known.items()}
    for plate in plates:
        for reference, cells in plate.reads:
            # With a random subscript, which cells are read depends on its distribution, and JAGS decides.
            if reference in plate.cells and not (found := available[reference.text][cells]).all():
                yield plate, reference.text, np.unique(cells[~found])


def _check_against_data(model: Model, plate: Plate) -> None:
    if (name := plate.name) not in model.data:
        return
    given = ~np.isnan(model.data[name].values.ravel()[plate.target])
    if not plate.is_random and given.any():
        raise DataError(
            f"{model.at(plate)}: the model computes `{name}`, but the data give it "
            f"too{model.within(name, plate.target[given][0])}. If the data are observations of it, give "
            "it a distribution with `~` in place of `<-`. If they only share its name, drop or rename them."
        )
    if (partly := given.any(axis=1) & ~given.all(axis=1)).any():
        cells = plate.target[partly][~given[partly]]
        raise DataError(
            f"{model.at(plate)}: `{name}` is missing{model.within(name, cells[0])}, and JAGS cannot observe "
            "part of a multivariate node. If a gap is a count of 0, make it 0, as "
            f"`{either('wide(..., fill=0)', '--fill 0')}` does. Otherwise write the node as one distribution "
            f"for each cell, given the cells before it.{model.others(name, cells)}"
        )


def _check_defined_once(model: Model, graph: Graph, plates: list[Plate]) -> None:
    counts = np.bincount(np.concatenate([plate.target.ravel() for plate in plates]))
    if counts.max() < 2:
        return
    cell = int(np.argmax(counts > 1))
    first, *later = (plate for plate in plates if (plate.target == cell).any())
    node = node_name(graph, first.name, cell)
    if not later:
        raise ModelError(
            f"{model.at(first)}: `{node}` is defined {counts[cell]} times, once in each pass through a loop. "
            "If all passes share it, move it out of the loop. If each has its own, give it the loop's "
            "counter as a subscript."
        )
    remedy = "A node has one definition, so remove or rename one."
    if first.is_random != later[0].is_random:
        remedy += (
            " To compute data and then observe them, use a formula in the data alone, for the same cells."
        )
    raise ModelError(f"{model.at(later[0])}: `{node}` is already defined in {model.at(first)}. {remedy}")


def _undefined(model: Model, graph: Graph, plate: Plate, name: str, cells: IntArray) -> Exception:
    """The error for cells that the plate reads, and that neither the data nor the model give."""
    if name in model.data:
        remedy = (
            f"Supply the true value, or give `{name}` a distribution with `~` to impute it. A gap may stay "
            "only if the response is NaN there too, and the `model` block reads it one cell at a time, "
            "outside any recursion."
        )
        if plate.is_random and plate.distribution.censors and name in names_in(plate.stochastic.arguments[1]):
            remedy = f"Every row needs a limit, so keep the row. {coding_of(graph.scope(plate))}"
        return DataError(
            f"{model.at(plate)}: `{name}` is missing{model.within(name, cells[0])}, and the model reads it. "
            f"{remedy}{model.others(name, cells)}"
        )
    nodes = listing([node_name(graph, name, cell) for cell in cells[:3]], total=len(cells))
    return ModelError(
        f"{model.at(plate)}: this reads {nodes}, which nothing defines. Check the limits of the loop that "
        f"defines `{name}`, and the subscripts here. {group_remedy('COLUMN')}"
    )


def _check_cycles(model: Model, graph: Graph) -> None:
    for stage in graph.stages:
        stuck = stage.in_cycle
        # A random subscript may reach fewer cells than we must assume.
        is_certain = all(
            ref in plate.cells for plate in stuck for ref, _ in plate.reads if ref.text in stage.names
        )
        if stuck and is_certain:
            _refuse_computed_from_own_data(model, graph, stuck)
            lines = sorted({plate.relation.line for plate in stuck})
            raise ModelError(
                f"{model.at(stuck[0])}: there is a cycle, as `{stuck[0].name}` depends on itself through "
                f"{listing(sorted({plate.name for plate in stuck}))} (lines {listing(lines)}). A BUGS model "
                "states relations, not steps: give the new value a name or a subscript of its own."
            )


def _refuse_computed_from_own_data(model: Model, graph: Graph, cycle: list[Plate]) -> None:
    """Refuse a statistic of the observations, such as their mean, that is also their parameter."""
    observed = [plate for plate in cycle if plate.is_random and graph.is_known(plate).all()]
    for plate in cycle:
        if observed and not plate.is_random and inputs_to([plate]) <= model.data.keys():
            raise ModelError(
                f"{model.at(plate)}: `{plate.name}` is computed from `{observed[0].name}`, whose "
                "distribution then uses it, and JAGS takes that for a cycle. Move this line, with a copy of "
                "its loops, to a `data { ... }` block before the model."
            )


def _check_depths(model: Model, graph: Graph) -> None:
    for stage in (stage for stage in graph.deterministic if stage.is_recursive):
        # JAGS makes a node of each operation, so a step costs as many as lead up from the step before.
        steps = np.zeros(stage.depth + 1)
        for plate, levels in zip(stage.plates, stage.levels, strict=True):
            steps[levels] = np.maximum(steps[levels], _nesting(plate.expression, stage.names))
        if steps.sum() > MAX_RECURSION and any(graph.informative[name].any() for name in stage.names):
            raise ModelError(
                f"{model.at(stage.plates[-1])}: this recursion is {steps.sum():,.0f} operations deep, and "
                f"the limit is {MAX_RECURSION:,}, since JAGS would crash. Write it in closed form, or with "
                "`sum`."
            )


def _nesting(expression: Expression, names: set[str]) -> float:
    """Return how deeply calls are nested around any of the names; -inf if the expression has none."""
    if isinstance(expression, Name) and expression.text in names:
        return 0
    return 1 + max((_nesting(child, names) for child in children_of(expression)), default=-np.inf)


def warn_of_unused_rows(model: Model, read_elsewhere: Collection[str]) -> None:
    """Warn of the first array in the data that has rows or columns which its loop does not reach."""
    graph = model.graph_for("Checking")
    touched = graph.masks(graph.plates)
    # What loop limits and subscripts on the left read is not recorded.
    unrecorded = set(read_elsewhere)
    looped: dict[tuple[str, int], tuple[Plate, str]] = {}
    for plate in graph.plates:
        unrecorded |= names_in(*children_of(plate.relation.target), *(loop.values for loop in plate.loops))
        for reference, cells in plate.reads:
            touched[reference.text][cells] = True
        for (name, axis), subscript in subscripts_in(parts_of(plate.relation)):
            if name in model.data and isinstance(subscript, Name) and subscript.text in plate.counters:
                looped.setdefault((name, axis), (plate, subscript.text))
    for name, axis in sorted(looped, key=lambda found: found[0] not in model.responses):
        plate, counter = looped[name, axis]
        if name in unrecorded or touched[name].all() or not touched[name].any():
            continue
        values = model.data[name].values
        used = any_at_each_position(touched[name].reshape(values.shape), axis)
        used[_counted(graph, plate, counter, len(used))] = True
        unused = ~used & any_at_each_position(~np.isnan(values), axis)
        if axis or name not in model.responses:
            # Lagged covariates, and the occasion of marking, are rightly skipped at the start.
            unused[: np.flatnonzero(used)[-1]] = False
        if (rows := np.flatnonzero(unused)).size:
            labels = listing([model.label(name, axis, row) for row in rows[:3].tolist()], total=len(rows))
            warn(
                f"{model.at(plate)}: the loop leaves {len(rows):,} of the {len(used):,} "
                f"{'columns' if axis else 'rows'} of `{name}` unused: {labels}. Check the loop's limits. "
                "A limit that the data do not give is inferred from their length."
            )
            return


def _counted(graph: Graph, plate: Plate, counter: str, length: int) -> IntArray:
    """The positions, from 0, that the outermost loop visits, even those where an inner loop is empty."""
    loop = plate.loops[0]
    outside = graph.scope(Plate(plate.relation, (), 1, {}))
    values = outside.value(loop.values) if loop.counter == counter else np.empty(0)
    return values[(values >= 1) & (values <= length)].astype(np.intp) - 1


def any_at_each_position(mask: BoolArray, axis: int) -> BoolArray:
    """For each position on the axis, whether any of its cells is flagged."""
    return np.asarray(np.moveaxis(mask, axis, 0).reshape(mask.shape[axis], -1).any(axis=1))
