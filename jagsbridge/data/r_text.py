"""R dumps and WinBUGS data files. They are parsed, never evaluated."""

import math
import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput

from jagsbridge.arrays import FloatArray
from jagsbridge.data.coding import Unusable
from jagsbridge.data.r_objects import RObject, RVector, dimensions, to_python
from jagsbridge.errors import DataError, warn

type Arguments = list[tuple[str, RObject]]

_OLD_SPELLINGS = {".Dim": "dim", ".Dimnames": "dimnames", ".Names": "names", ".Label": "levels"}
_EMPTY_VECTORS = {"numeric", "double", "integer", "logical", "character"}
_AS_NUMBERS = {"as.integer", "as.numeric", "as.double"}
# 800 MB of floats. A longer `a:b` is taken for a mistake.
_LONGEST_RANGE = 10**8
# A heading such as Data or Inits. The group is not empty for initial values.
_SECTION = re.compile(r"\b(?:(inits?\d*|initial values?|starting values?)|data)\b", re.I)
# What word processors and PDFs put in place of a minus sign, and the invisible marks that they leave.
_TYPOGRAPHY = {"\u2212": "-", "\ufeff": "", "\u200b": ""}

_COLUMN = re.compile(r"\s*+([\w.]++)[ \t]*+\[([^\]\n]*+)\]")
_SUBSCRIPTS = re.compile(r"\s*+(?:,\s*+[1-9][0-9]{0,5}\s*+){0,8}")
# 800 MB of floats. A larger array is taken for a mistyped subscript.
_MOST_CELLS = 10**8

# A variable's name, and its subscripts after the first, counted from 0.
type Column = tuple[str, tuple[int, ...]]

_COMMENT = re.compile(r"#[^\n]*")
_CONSTANTS = {
    **dict.fromkeys(["NA", "NA_real_", "NA_integer_", "NA_character_", "NaN"], np.nan),
    # T and F are left out: in BUGS data they are more often variables than truth values.
    **{"TRUE": 1.0, "FALSE": 0.0, "Inf": np.inf},
}

_STRING_OR_NA = re.compile(r'"(?:[^"\\]|\\.)*+"|NA')
_ESCAPE = re.compile(r"\\(?:u\{?([0-9a-fA-F]{1,4})\}?|U\{?(000[0-9a-fA-F]{5})\}?|(.))")
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}


class Listing(dict[str, object]):
    """One list or rectangular block. `inits` says that a heading above calls it initial values."""

    inits = False


@dataclass(frozen=True)
class _Context:
    where: str
    # "list" is a bare list(...); "dump" an R assignment; "dump list" a list inside one.
    inside: Literal["list", "dump", "dump list"]

    def place(self, token: Token) -> str:
        return f"{self.where}, line {token.line}"


def parse_dump(text: str, where: str) -> dict[str, object]:
    """The assignments of an R dump, whose arrays are column-major."""
    context = _Context(where, "dump")
    found: dict[str, object] = {}
    for assignment in _parse(_plain(text), "dump", context).children:
        target, expression = assignment.children
        name = _name(target)
        value = _read(name, expression.children, target, context)
        twice = Unusable(f"{context.place(target)} assigns it a second time. Keep one assignment.")
        found[name] = twice if name in found else value
    return found


def parse_bugs_data(text: str, where: str) -> list[Listing]:
    """One dict for each list(...) or rectangular block, in order. Headings between them are skipped."""
    context = _Context(where, "list")
    text = _plain(text)
    listings: list[Listing] = []
    end = 0
    inits = False
    for node in _parse(text, "bugs", context).children:
        if isinstance(node, Token):
            first = last = node
            listing = Listing(_read_rectangular(str(node), where, node.line or 1))
        else:
            first, *arguments, last = node.children
            listing = _list(arguments, first, context)
        if sections := _SECTION.findall(text, end, first.start_pos or 0):
            inits = bool(sections[-1])
        listing.inits = inits
        end = last.end_pos or 0
        listings.append(listing)
    return listings


def _plain(text: str) -> str:
    for fancy, plain in _TYPOGRAPHY.items():
        text = text.replace(fancy, plain)
    return text


@cache
def _parser() -> Lark:
    return Lark.open("r_text.lark", rel_to=__file__, parser="lalr", start=["dump", "bugs"])


def _parse(text: str, start: str, context: _Context) -> Any:
    try:
        return _parser().parse(text, start=start)
    except UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", None) == "$END":
            raise DataError(
                f"{context.where} ends in the middle of a value. Look for an unclosed bracket, or a file "
                "that was cut short."
            ) from None
        form = "R's dump(), `name <- value`" if start == "dump" else "WinBUGS, `list(name = value, ...)`"
        raise DataError(
            f"{context.where}, line {error.line}: cannot read this.\n"
            f"{error.get_context(text)}Look for a missing comma, quote or bracket. Data files are not run "
            f"as code; they must hold plain values in the form of {form}."
        ) from None


def _list(arguments: list[Tree], opening: Token, context: _Context) -> Listing:
    listing = Listing()
    for key, terms in filter(any, map(_split, arguments)):
        if key is None:
            raise DataError(
                f"{context.place(opening)}: this list has a value with no name. Write each entry as "
                "name = value, a vector as c(1, 2), and a list for each chain on its own."
            )
        if _name(key) in listing:
            raise DataError(f"{context.place(key)}: `{_name(key)}` is in this list twice. Drop one.")
        listing[_name(key)] = _read(_name(key), terms, key, context)
    return listing


def _read(name: str, terms: list[Any], start: Token, context: _Context) -> object:
    """Return the value that is assigned to a name, as data."""
    try:
        value = _value(terms, start, context)
    except RecursionError:
        raise DataError(f"{context.place(start)}: `{name}` is nested too deeply to be data.") from None
    try:
        return to_python(name, value)
    except DataError as error:
        raise DataError(f"{context.place(start)}: {error}") from None


def _name(token: Token) -> str:
    return _unquote(token.removesuffix("=").removesuffix("<-").removesuffix("<").strip())


def _split(argument: Tree) -> tuple[Token | None, list[Any]]:
    """An argument's `name =` token, if it has one, and the terms of its value."""
    terms = argument.children
    if terms and isinstance(terms[0], Token) and terms[0].type == "KEY":
        return terms[0], terms[1:]
    return None, terms


def _not_a_value(near: Token, context: _Context) -> Unusable:
    return Unusable(
        f"{context.place(near)} gives it as R code or with a stray word, near `{near[:40].strip()}`. Data "
        "files are not run; write out the values, or have R do so with dump()."
    )


def _value(terms: list[Any], near: Token, context: _Context) -> RObject:
    if len(terms) != 1:
        return _not_a_value(next((term for term in terms[1:] if isinstance(term, Token)), near), context)
    (term,) = terms
    if isinstance(term, Token):
        return _literal(term, context)
    if term.data == "call":
        return _call(term.children[0], term.children[1:], context)
    return _not_a_value(near, context)


def _literal(token: Token, context: _Context) -> RObject:
    """Return the R object that one token stands for."""
    match token.type:
        case "NUMBERS":
            inner = token[token.index("(") + 1 : -1]
            return RVector(_numbers(inner, ",", context.where, token.line or 1), r_integer="L" in inner)
        case "NUMBER":
            return RVector(np.array(float(token.removesuffix("L"))), r_integer="L" in token)
        case "STRINGS":
            return RVector(_strings(token))
        case "STRING" if not token.startswith("`"):
            return RVector(np.array(_unquote(str(token)), dtype=object))
        case "RANGE":
            first, last = map(float, token.replace("L", "").split(":"))
            if max(abs(first), abs(last)) < _LONGEST_RANGE:
                step = 1 if last >= first else -1
                return RVector(np.arange(first, last + step, step), r_integer=True)
        case "NAME" if token in _CONSTANTS:
            return RVector(np.array(_CONSTANTS[token]))
        case "NAME" if token == "NULL":
            return None
    return _not_a_value(token, context)


def _call(callee: Token, nodes: list[Tree], context: _Context) -> RObject:
    """Return the value of a call such as `c(...)` or `structure(...)`, without running any code."""
    function = callee.removesuffix("(").strip()
    if function not in {"c", "list", "structure", *_EMPTY_VECTORS, *_AS_NUMBERS}:
        return _not_a_value(callee, context)
    if function == "list" and context.inside == "dump":
        context = replace(context, inside="dump list")
    # The grammar gives `f()` one argument, which is empty.
    pairs = [_split(node) for node in nodes] if len(nodes) > 1 or nodes[0].children else []
    arguments = [(_name(key) if key else "", _value(terms, callee, context)) for key, terms in pairs]
    if function == "list":
        return RVector([value for _, value in arguments], _names(arguments))
    if function == "c":
        return _concatenate(arguments) or _not_a_value(callee, context)
    if function == "structure":
        return _structure(arguments, callee, context)
    match arguments:
        case [(_, RVector(cells=np.ndarray() as cells))] if cells.dtype == np.float64:
            if function in _AS_NUMBERS:
                whole = function == "as.integer"
                return RVector(np.asarray(np.trunc(cells)) if whole else cells, r_integer=whole)
            if cells.tolist() == 0:
                return RVector(np.empty(0))
    return _not_a_value(callee, context)


def _names(arguments: Arguments) -> dict[str, RObject]:
    """The `names` attribute that the arguments give, or no attributes if none is named."""
    names = [name for name, _ in arguments]
    return {"names": RVector(np.array(names, dtype=object))} if any(names) else {}


def _concatenate(arguments: Arguments) -> RObject:
    """The value of `c(...)`, or None if an argument is not a plain vector."""
    parts = []
    r_integer = False
    for _, value in arguments:
        if not isinstance(value, RVector) or isinstance(value.cells, list) or value.attributes:
            return value if isinstance(value, Unusable) else None
        parts.append(value.cells.ravel())
        r_integer |= value.r_integer
    cells = np.concatenate(parts) if parts else np.empty(0)
    if cells.dtype == object:
        cells[:] = [cell if isinstance(cell, str | None) else _as_text(cell) for cell in cells]
    return RVector(cells, _names(arguments), r_integer=r_integer)


def _as_text(number: float) -> str | None:
    return None if np.isnan(number) else f"{number:.15g}"


def _structure(arguments: Arguments, callee: Token, context: _Context) -> RObject:
    """The value of `structure(...)`: its data, with the other arguments as attributes."""
    given = dict(arguments)
    data = given.get(".Data", given.get(""))
    if not isinstance(data, RVector) or len(given) < len(arguments) or {"", ".Data"} <= given.keys():
        return data if isinstance(data, Unusable) else _not_a_value(callee, context)
    attributes = {_OLD_SPELLINGS.get(key, key): value for key, value in arguments if key not in ("", ".Data")}
    if "dim" not in attributes and any(key.lower() in (".dim", "dim") for key in attributes):
        return Unusable(f"{context.place(callee)} misspells `.Dim`.")
    order_matters = sum(size > 1 for size in dimensions(attributes.get("dim")) or ()) > 1
    order = _order(given, context.place(callee), context) if order_matters else data.order
    return RVector(data.cells, data.attributes | attributes, order)


def _order(given: dict[str, RObject], place: str, context: _Context) -> Literal["C", "F"]:
    """The order of an array's cells: "C" for WinBUGS's, by rows, or "F" for R's, by columns.

    The two programs write an array in nearly the same words, so the spelling decides.
    """
    # R never writes `.Data =`, and WinBUGS never writes `dim =` or 2L.
    winbugs_spelling = ".Data" in given
    r_spelling = "dim" in given or getattr(given.get(".Dim"), "r_integer", False)
    if context.inside == "list" and winbugs_spelling:
        return "C"
    if r_spelling or (context.inside != "list" and not winbugs_spelling):
        return "F"
    advice = (
        "For WinBUGS's order (by rows), write list(Y = structure(.Data = c(...), .Dim = ...)) with no `<-`. "
        "For R's order (by columns), write structure(c(...), dim = ...)."
    )
    if context.inside != "dump":
        raise DataError(
            f"{place}: this array mixes WinBUGS's and R's spellings, so its order is unclear. {advice}"
        )
    warn(f"{place}: this array is spelled as in WinBUGS, but is read by columns, as R and JAGS do. {advice}")
    return "F"


def _read_rectangular(text: str, where: str, line: int) -> dict[str, object]:
    """The arrays of a WinBUGS block: a header such as `x[] Y[,1] Y[,2]`, rows of numbers, and END."""
    text = _COMMENT.sub("", text).removesuffix("END")
    columns, end = _header(text, f"{where}, line {line}")
    header_lines = text.count("\n", 0, end)
    body = text[end:]
    line = line + header_lines
    if "[" in body:
        line += body.count("\n", 0, body.index("["))
        raise DataError(f"{where}, line {line}: a new header begins. Put END after the rows above it.")
    cells = _numbers(body, None, where, line)
    # Rows may wrap only if the header does. Otherwise a gap would shift every later value.
    if not header_lines or cells.size % len(columns):
        for offset, row in enumerate(body.split("\n")):
            if (count := len(row.split())) not in (0, len(columns)):
                raise DataError(
                    f"{where}, line {line + offset}: {count} values for {len(columns)} columns. "
                    "Give every column a value in every row, and write NA for a missing one."
                )
    table = cells.reshape(-1, len(columns))
    parts: dict[str, dict[tuple[int, ...], FloatArray]] = {}
    for (name, subscripts), column in zip(columns, table.T, strict=True):
        parts.setdefault(name, {})[subscripts] = column
    return {name: _assemble(f"{where}: `{name}`", part, len(table)) for name, part in parts.items()}


def _header(text: str, place: str) -> tuple[list[Column], int]:
    """The columns that the header names, and the position in `text` at which it ends."""
    columns: dict[Column, None] = {}
    end = 0
    while match := _COLUMN.match(text, end):
        if not _SUBSCRIPTS.fullmatch(match[2]):
            raise DataError(
                f"{place}: `{match[0].strip()}` is not a column heading. Leave the first subscript empty and "
                "number the others from 1, as in x[] or Y[,2]."
            )
        column = (match[1], tuple(int(number) - 1 for number in match[2].split(",")[1:]))
        if column in columns:
            raise DataError(f"{place}: `{match[0].strip()}` heads two columns. Drop or rename one.")
        columns[column] = None
        end = match.end()
    if not columns:
        raise DataError(f"{place}: a column heading is not closed. Write it as x[] or Y[,2].")
    return list(columns), end


def _assemble(what: str, part: dict[tuple[int, ...], FloatArray], rows: int) -> FloatArray:
    """One variable's array from its columns. Cells that no column gives are NaN."""
    if len(set(map(len, part))) > 1:
        raise DataError(f"{what} has headings with different numbers of subscripts. Make them agree.")
    shape = (rows, *(max(positions) + 1 for positions in zip(*part, strict=True)))
    if max(rows, 1) * math.prod(shape[1:]) > _MOST_CELLS:
        raise DataError(f"{what} would have the shape {shape}. Check the subscripts in its headings.")
    array = np.full(shape, np.nan)
    for subscripts, column in part.items():
        np.moveaxis(array, 0, -1)[subscripts] = column
    return array


def _numbers(text: str, separator: str | None, where: str, line: int) -> FloatArray:
    """The numbers in `text`, which starts on `line`. A separator of None means white space."""
    plain = _COMMENT.sub("", text)
    if not plain.strip():
        return np.empty(0)
    # Python's float() would take 1_000 too; no other underscore is left once the constants are replaced.
    ready = plain.replace("NA_real_", "NA").replace("NA_integer_", "NA").replace("_", "?")
    ready = ready.replace("NA", "nan").replace("TRUE", "1 ").replace("FALSE", "0 ").replace("L", " ")
    items = ready.split(separator)
    unread = iter(items)
    try:
        return np.fromiter(map(float, unread), np.float64, len(items))
    except ValueError:
        position = len(items) - len(list(unread)) - 1  # of the item that float() refused
    found = list(re.finditer(r"\S+" if separator is None else r"(?:^|(?<=,))[^,]*", plain))
    bad = found[min(position, len(found) - 1)]
    line += plain.count("\n", 0, bad.end() - len(bad[0].lstrip()))
    hint = "Look for a missing or extra comma" if separator else "Correct it"
    raise DataError(
        f"{where}, line {line}: {bad[0].strip()[:40]!r} is not a number. {hint}, and write NA for a "
        "missing value."
    )


def _strings(text: str) -> np.ndarray:
    """The quoted strings in `text`, with None for each NA."""
    return np.array(
        [None if item == "NA" else _unquote(item) for item in _STRING_OR_NA.findall(text)], object
    )


def _unquote(text: str) -> str:
    """The text without its quotes, and with R's escapes resolved. Unquoted text is unchanged."""
    if text[0] not in "\"'`":
        return text
    return _ESCAPE.sub(_unescape, text[1:-1])


def _unescape(match: re.Match[str]) -> str:
    code = match[1] or match[2]
    if not code:
        return _CONTROLS.get(match[3], match[3])
    # Half of a surrogate pair is no character, and pandas cannot store it.
    return match[0] if 0xD800 <= int(code, 16) <= 0xDFFF else chr(int(code, 16))
