"""MARK's input files: a capture history, a count for each group, and any covariates, ended by `;`."""

import re

import numpy as np

from jagsbridge.arrays import FloatArray
from jagsbridge.data.levels import as_numbers
from jagsbridge.errors import DataError, either, warn

MOST_CELLS = 50_000_000
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_HISTORY = re.compile(r"[0-9A-Za-z.]+")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
# Such a first record, perhaps after comments, is no other format's.
MARK_START = re.compile(
    r"(?:\s++|/\*(?s:.)*?\*/)*+[0-9A-Z.]{2,}+(?:[ \t]++[-+.\deE]++)++\s*+;[ \t]*+(?:/\*|\n|\Z)"
)


def read_mark(text: str, where: str, n_groups: int | None) -> dict[str, object]:
    """A MARK file's histories, groups and covariates, with one row for each animal."""
    histories, numbers = _records(text, where)
    n_groups = _count_groups(numbers, where) if n_groups is None else n_groups
    counts = numbers[:, :n_groups]
    covariates = numbers[:, n_groups:]
    if n_groups > numbers.shape[1] or (counts % 1).any() or not counts.any():
        raise DataError(f"{where} does not have {n_groups} column(s) of whole counts after MARK's histories.")
    if (n_cells := np.abs(counts).sum() * (len(histories[0]) + covariates.shape[1])) > MOST_CELLS:
        raise DataError(
            f"{where} makes {n_cells:,.0f} cells at one row per animal, and the limit is {MOST_CELLS:,}. "
            "Write the model for counts of histories, and give those as a table."
        )
    record, group = np.divmod(np.arange(counts.size).repeat(np.abs(counts).astype(np.intp).ravel()), n_groups)
    codes, states = _coded(histories)
    is_seen = codes > 0
    first = np.where(is_seen.any(axis=1), is_seen.argmax(axis=1) + 1.0, np.nan)
    data: dict[str, object] = {"y": codes[record], "first": first[record]}
    if n_groups > 1:
        data["group"] = group + 1.0
    if covariates.size:
        data["covariates"] = covariates[record]
    if states:
        data["states"] = np.array(states, dtype=object)
    if (counts < 0).any():
        data["removed"] = 1.0 * (counts[record, group] < 0)
        warn(
            f"{where} has negative counts, by which MARK means animals that were not released after their "
            "last capture. `removed` is 1 for those. The model must end their histories there."
        )
    return data


def _records(text: str, where: str) -> tuple[list[str], FloatArray]:
    """The histories, and the numbers after each."""
    # A comment keeps its newlines, so that lines keep their numbers.
    *records, rest = _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), text).split(";")
    histories: list[str] = []
    numbers: list[str] = []
    line = 1
    for record in (*records, rest):
        history, *others = record.split() or [""]
        at = line + record.count("\n", 0, record.find(history))
        line = line + record.count("\n")
        if not history:
            continue
        if not histories:
            length = len(history)
            width = len(others)
        is_alike = (len(history), len(others)) == (length, width) and record is not rest
        if not (is_alike and others and _HISTORY.fullmatch(history) and all(map(_NUMBER.fullmatch, others))):
            raise DataError(
                f"{where}, line {at}: `{' '.join(record.split())[:60]}` is not a record of a MARK file. Each "
                "needs a history of one length, as many numbers as the first, and a closing `;`. Summary "
                "tables and nest survival are not read: save those as a table with a header."
            )
        histories.append(history)
        numbers += others
    if not histories:
        raise DataError(f"{where} holds none of MARK's capture histories. Check how it was saved.")
    return histories, np.array(numbers, dtype=float).reshape(len(histories), -1)


def _count_groups(numbers: FloatArray, where: str) -> int:
    """The number of columns of whole numbers, if no record has animals in two. The file does not say."""
    most = max(1, int(np.logical_and.accumulate(~(numbers % 1).any(axis=0)).sum()))
    if (np.count_nonzero(numbers[:, :most], axis=1) > 1).any():
        raise DataError(
            f"{where} does not show how many of its columns are counts of MARK's groups, and how many are "
            f"covariates. Say so: {either('read_data(path, n_groups=K)', '--n-groups K')}, with K from "
            f"1 to {most}."
        )
    return most


def _coded(histories: list[str]) -> tuple[FloatArray, list[str]]:
    """The histories as numbers, and the names of the states if they are letters.

    Digits stay and a dot is missing. If there are letters, the states are numbered in sorted order.
    """
    characters = np.array(histories).view("U1").reshape(len(histories), -1)
    found, positions = np.unique(characters, return_inverse=True)
    states = [str(character) for character in found if character not in "0."]
    if all(state.isdigit() for state in states):
        return as_numbers(found.tolist())[positions], []
    numbers = {"0": 0, ".": np.nan} | {state: at for at, state in enumerate(states, 1)}
    return np.array([numbers[character] for character in found], dtype=float)[positions], states
