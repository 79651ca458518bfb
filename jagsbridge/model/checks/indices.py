"""The message for a subscript or a loop limit that is missing, fractional or out of range."""

import numpy as np

from jagsbridge.bugs.printer import expression_text
from jagsbridge.bugs.tree import Name, names_in
from jagsbridge.errors import DataError, JagsBridgeError, ModelError
from jagsbridge.model.checks.inputs import group_remedy
from jagsbridge.model.evaluate import Scope
from jagsbridge.model.model import Model
from jagsbridge.model.unroll import BadIndex


def bad_index_error(model: Model, index: BadIndex) -> JagsBridgeError:
    plate, text = index.plate, expression_text(index.expression)
    instances = np.flatnonzero(index.bad.any(axis=1))
    value = index.positions[instances[0]][index.bad[instances[0]]][0]
    used = names_in(index.expression)
    row, others, remedy = "", "", "Check the loop limits against the lengths of the data."
    if isinstance(index.expression, Name) and (name := index.expression.text) in model.data:
        if model.data[name].values.ndim and used <= {*model.data, *plate.counters}:
            known = {key: variable.values.reshape(1, -1) for key, variable in model.data.items()}
            scope = Scope(model.shapes, known, plate)
            located = scope.locate(name, scope.subscripts(index.expression))[0]
            cells = np.unique(located.reshape(len(located), -1)[instances, 0])
            row, others = model.within(name, int(located[instances[0]].flat[0])), model.others(name, cells)
            if index.array and model.data[name].levels is None:
                remedy = group_remedy(name)
    elif counters := [name for name in plate.counters if name in used and name != text]:
        row = " at " + ", ".join(f"{name} = {plate.counters[name][instances[0]]:g}" for name in counters)
    if np.isnan(value):
        problem = (
            f"{text} is missing{row}. Loop limits and subscripts on the left must be known from the data."
        )
        remedy = "Supply its true value, drop the row from every input, or compute it in a data block."
    elif value != round(value):
        problem = f"{text} is {value:g}{row}, which is not a whole number."
        remedy = "Check that it is the variable that you meant."
        if index.array and row:
            remedy += f" {group_remedy(text.partition('[')[0])} Rounding could merge them."
    elif value < 1:
        problem = f"the subscript {text} is {value:g}{row}, but BUGS counts from 1."
    else:
        array = index.array.text if index.array else ""
        along = "" if index.array and len(index.array.subscripts) == 1 else f" on axis {index.axis + 1}"
        problem = (
            f"the subscript {text} is {value:g}{row}, but `{array}` has a length of only "
            f"{index.length:g}{along}."
        )
    involved = used | names_in(*(loop.values for loop in plate.loops), *filter(None, [index.array]))
    kind = DataError if involved & model.data.keys() else ModelError
    return kind(f"{model.at(plate)}: {problem}\n{remedy}{others}")
