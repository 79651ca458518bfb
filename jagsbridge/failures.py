"""JAGS's errors, traced to the user's own lines and rows, with JAGS's words kept."""

import re

import numpy as np

from jagsbridge.bugs.printer import program_lines
from jagsbridge.bugs.tree import relations_in
from jagsbridge.engine.records import Failure
from jagsbridge.errors import DataError, JagsBridgeError, ModelError, SamplingError
from jagsbridge.model.model import Model
from jagsbridge.model.plan import Plan

_REMEDIES = {
    "inconsistent with": "The value is impossible given its parents. Check the data, the priors and `inits`.",
    "Invalid parent values": (
        "A parameter left its range: a probability outside 0..1, a precision or rate of 0 or less, or a matrix that is "
        "not positive definite. Use a link function, or priors that keep it inside."
    ),
    "Invalid vector": "A whole array stands where one number is needed. Add a subscript, inside a loop.",
    "Slicer stuck": (
        "The density is infinite there, as a beta or gamma with a shape below 1 is at 0. "
        "Truncate it slightly, as in `T(0.0001,)`, or use a prior with less weight at the edge."
    ),
    "appropriate sampler": "JAGS samples Wishart and multinomial nodes only in conjugate forms. Build it from scalar nodes.",
    "discrete-valued": "A count or an index is not certain to be a whole number. Wrap it in `round()`.",
    "cannot be bounded": "Only distributions of one number take `T(,)`.",
    "out of range": "Check the loop limits, and that each random index stays within its array.",
    "imension": "Check that both sides have the same shape.",
    "resolve": "Some cell is read but is neither in the data nor defined. Check for missing values, and the loop limits.",
}


def error_for(failure: Failure, model: Model, plan: Plan, seed: int) -> JagsBridgeError:
    run = f"Chain {failure.chain + 1} failed after iteration {failure.iteration:,} (seed {seed})"
    if failure.stage == "crashed":
        return SamplingError(
            f"{run}: its process died. JAGS crashed, or the process was killed, perhaps for want of memory. "
            f"The next call starts a new one.\nThe executor said: {failure.message}"
        )
    where = _located(failure.message, model, plan)
    remedy = next((text for words, text in _REMEDIES.items() if words in failure.message), "")
    # JAGS's line numbers are those of the text that we printed for it.
    words = "JAGS said: " + re.sub(r"(Compilation error )?on line \d+\.? ?", "", failure.message)
    if failure.stage == "sampling":
        return SamplingError(f"{run}, in {where}. {remedy}\n{words}")
    if failure.stage == "starting" and plan.starts.obstacle:
        return DataError(f"{plan.starts.obstacle}\n{words}")
    noticed = (
        f" Note that {model.obstacle}." if model.obstacle and "only JAGS knows" not in model.obstacle else ""
    )
    kind = DataError if "inconsistent with" in failure.message else ModelError
    return kind(
        f"{where}: JAGS failed in {failure.stage} the model.{noticed} {remedy}".rstrip() + f"\n{words}"
    )


def _located(message: str, model: Model, plan: Plan) -> str:
    lines = program_lines(plan.program)
    if (line := re.search(r"on line (\d+)", message)) and int(line[1]) <= len(lines):
        return model.source.at(lines[int(line[1]) - 1][1])
    node = re.search(r"in node \(*([\w.]+)(?:\[([\d,:]+)\])?", message)
    if node and (graph := model.graph) and node[1] in graph.shapes:
        name, shape = node[1], graph.shapes[node[1]]
        positions = [int(part.partition(":")[0]) - 1 for part in node[2].split(",")] if node[2] else []
        cell = (
            int(np.ravel_multi_index(positions, shape, mode="clip"))
            if shape and len(positions) == len(shape)
            else 0
        )
        for block in graph.blocks:
            if block.name == name and (block.target == cell).any():
                return f"{model.at(block)}, at {name}{model.within(name, cell)}"
    defined = (
        relation.line
        for relation, _ in relations_in(model.program.model)
        if node and relation.target.text == node[1]
    )
    return model.source.at(next(defined, 0))
