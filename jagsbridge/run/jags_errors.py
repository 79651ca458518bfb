"""JAGS's errors, traced to the user's own lines and rows, with JAGS's words kept."""

import re

import numpy as np

from jagsbridge.bugs.printer import program_lines
from jagsbridge.bugs.tree import Deterministic, calls_in, relations_in
from jagsbridge.engine.messages import Failure
from jagsbridge.errors import DataError, JagsBridgeError, ModelError, SamplingError
from jagsbridge.model.builtins.functions import ALIASES, INVERSE_LINKS, first_unsupported
from jagsbridge.model.checks.language import with_module
from jagsbridge.model.checks.values import collapse_message, undefined_arithmetic
from jagsbridge.model.evaluate import Plate
from jagsbridge.model.graph import where
from jagsbridge.model.model import Model
from jagsbridge.plan.plan import Plan
from jagsbridge.structure.dependencies import densities_with

_REMEDIES = {
    "inconsistent with": "The value is impossible given its parents. Check the data, priors and initial "
    "values.",
    "Invalid parent values": (
        "Something left its range: a probability outside 0..1, a precision or rate of 0 or less, a matrix "
        "that is not positive definite, or the argument of a function such as `log` or `sqrt`. Use a link "
        "function, or priors that keep it inside. A bound, as in `log(max(x, 1.0E-6))`, also runs, but "
        "changes the model where it is reached. In the zeros or ones trick, raise the constant instead."
    ),
    "Invalid vector": "A whole array stands where one number is needed. Add a subscript, inside a loop.",
    "Slicer stuck": (
        "The density is infinite there, as a beta or gamma with a shape below 1 is at 0. "
        "Use a prior with less weight at the edge. Truncating it, as in `T(1.0E-10,)`, also changes the "
        "model, so check that another bound gives the same answer."
    ),
    "appropriate sampler": (
        "JAGS samples Wishart and multinomial nodes only in conjugate forms. Build it from scalar nodes."
    ),
    "discrete-valued": (
        "A count or an index is not certain to be a whole number. If it is unknown, give it a discrete "
        "distribution such as `dpois` or `dcat`. If its formula always gives one, wrap that in `round()`."
    ),
    "out of range|out of bounds": "Check the loop limits, and that each random index stays within its array.",
    "Unknown variable|range of counter": (
        "Loop limits and subscripts on the left must come from the data. Compute them in a data block."
    ),
    "imension|Non-conforming": "Check that the shapes agree.",
    "resolve|subset expression": (
        "Some cell is read but is neither in the data nor defined. "
        "Check for missing values, and the loop limits."
    ),
}
_NODE = re.compile(r"([A-Za-z][\w.]*)(?:\[([\d,:]+)\])?")


def error_for(failure: Failure, model: Model, plan: Plan, seed: int) -> JagsBridgeError:
    """Turn a failure of JAGS or of the audit into an error that says what, where and what to do."""
    run = f"Chain {failure.chain + 1} failed after iteration {failure.iteration:,} (seed {seed})"
    if failure.stage == "crashed":
        return SamplingError(
            f"{run}: its process died. JAGS crashed, or the process was killed, perhaps for want of memory. "
            f"The next call starts a new one.\nThe worker said: {failure.message}"
        )
    if failure.stage == "refused":
        return ModelError(failure.message)
    if failure.stage == "audit":
        return SamplingError(
            f"{failure.message}\nSo JAGS's draws would be wrong, even with its most general samplers (seed "
            f"{seed}), and none are returned. Look for numbers that are tiny, huge or far in a tail, and "
            "rescale them: JAGS takes constants within 3.6e-15 of each other for the same."
        )
    place = _located(failure.message, model, plan)
    remedy = next((text for words, text in _REMEDIES.items() if re.search(words, failure.message)), "")
    remedy = _degenerate_child(failure.message, model) or remedy
    # JAGS's line numbers are those of the text that we printed for it.
    words = "JAGS said: " + re.sub(r"(Compilation error )?on line \d+\.? ?", "", failure.message)
    if failure.stage == "sampling":
        return SamplingError(f"{run}, in {place}. {remedy}\n{words}")
    if undefined := _undefined_formula(failure.message, model):
        return DataError(f"{undefined}\n{words}")
    if failure.stage == "starting" and plan.starts.reason:
        cause = [remedy] if "Invalid parent" in words else []
        return DataError("\n".join([plan.starts.reason, *cause, words]))
    if model.unsupported and not first_unsupported(model.program.model):
        remedy = f"Note that {model.unsupported}. {remedy}"
    kind = DataError if re.search("inconsistent with|Invalid parent", words) else ModelError
    return kind(f"{place}: JAGS failed in {failure.stage} the model. {remedy}".rstrip() + f"\n{words}")


def _failed_node(message: str, model: Model) -> Plate | None:
    """Return the one instance that JAGS's message names, if it is in the user's model."""
    node = _NODE.match(message.partition("in node ")[2])
    return _instance_at(model, node) if node else None


def _instance_at(model: Model, node: re.Match[str]) -> Plate | None:
    own = (plate for plate in (model.graph.plates if model.graph else []) if plate.name == node[1])
    return next(iter(where(own, lambda plate: (plate.target == _cell(model, node)).any(axis=1))), None)


def _undefined_formula(message: str, model: Model) -> str:
    """Describe an undefined formula above the failed node, which may lie far below the cause."""
    if model.graph is None or not re.search("Invalid parent|inconsistent with|log density", message):
        return ""
    failed = _failed_node(message, model)
    roots = model.graph.masks([failed] if failed else model.graph.plates)
    return undefined_arithmetic(model, model.graph.ancestry(roots))


def _outermost_function(printed: str) -> str:
    """Return the outermost function of a call as JAGS prints it, with brackets round every inner one."""
    while (shorter := re.sub(r"\([^()]*\)", "", printed)) != printed:
        printed = shorter
    return "pow" if "^" in printed else printed


def _degenerate_child(message: str, model: Model) -> str:
    """Explain a failure that JAGS blames on a parameter, where its child's density is the infinite one."""
    failed = _failed_node(message, model)
    graph = model.graph
    if not failed or not graph or not re.search("Slicer stuck|log density", message):
        return ""
    for plate in densities_with(graph, failed.name, graph.observed):
        if collapse := collapse_message(model, plate):
            return collapse
    for child in densities_with(graph, failed.name, graph.parameters):
        if child.name == failed.name or child.family not in ("dbeta", "ddirch", "dgamma"):
            continue
        remedy = (
            f"A draw of `{child.name}` in {model.at(child)} has rounded to an end of its range, where its "
            "density is infinite. That happens when its shapes come near 0, as counts of none or all let "
            "them. Keep every shape at 0.5 or more, with `T(0.5,)` on its prior, which changes the model."
        )
        families = {found.family for found in densities_with(graph, child.name, graph.observed)}
        if child.family == "dbeta" and "dbin" in families:
            remedy += (
                f" For the very same model, drop `{child.name}` and give its counts `dbetabin(a, b, n)`, "
                f"with {with_module('mix')}."
            )
        return remedy
    return ""


def _located(message: str, model: Model, plan: Plan) -> str:
    """Return the place in the user's model that JAGS's message points to."""
    lines = program_lines(plan.script.program)
    if (line := re.search(r"on line (\d+)", message)) and int(line[1]) <= len(lines):
        return model.source.at(lines[int(line[1]) - 1][1])
    # JAGS prints a call that has no name of its own.
    if printed := re.search(r"in node \((.*)\)\s+Invalid parent", message):
        return _lines_using(_outermost_function(printed[1]), model)
    node = _NODE.search(message.partition("in node ")[2])
    name = node[1] if node else ""
    if node and (plate := _instance_at(model, node)):
        return f"{model.at(plate)}, at {name}{model.within(name, _cell(model, node))}"
    if word := re.search(r"(?:in distribution|in function|argument to) (\S+)", message):
        return _lines_using(word[1], model)
    defining = (found.line for found, _ in relations_in(model.program.model) if found.target.text == name)
    return model.source.at(next(defining, 0))


def _lines_using(word: str, model: Model) -> str:
    """Name the lines that use a function or a distribution, which is all that JAGS tells of some faults."""
    lines: set[int] = set()
    for relation, _ in relations_in(model.program.model):
        words = {call.function.replace("^", "pow") for call in calls_in(relation)}
        if isinstance(relation, Deterministic):
            words.add(INVERSE_LINKS.get(relation.link or "", ""))
        else:
            words.add(ALIASES.get(relation.distribution, relation.distribution))
        if word in words:
            lines.add(relation.line)
    return " or ".join(map(model.source.at, sorted(lines)[:3])) or model.source.name


def _cell(model: Model, node: re.Match[str]) -> int:
    """Return the first cell of a node that JAGS names, as in `y[2,1:3]`."""
    name, subscripts = node.groups()
    shape = model.shapes[name]
    positions = [int(part.partition(":")[0]) - 1 for part in subscripts.split(",")] if subscripts else []
    is_cell = shape and len(positions) == len(shape)
    return int(np.ravel_multi_index(positions, shape, mode="clip")) if is_cell else 0
