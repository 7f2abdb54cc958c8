"""Short names for kernels, which keep what tells one from another."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest

from rangesvc._util import function_pieces, readable_name

_LONGEST = 80
_MOST_NESTED = 30
_WORD = re.compile(r"[^\W_]{1,20}")  # a mangled name is one long word
_NAMESPACES = re.compile(r"\b(?:at|native|c10|std|detail|binary_internal)::")
_NOISE = re.compile(r"\bvoid (?=\w)|\((?:unsigned )?(?:int|long|bool)\)(?=-?\d)")
_LAMBDA = re.compile(r"[{\[]lambda\(([^(),]*)")
#: PyTorch's templates that say nothing themselves, and which of their arguments names the operation.
_WRAPPERS = {
    "gpu_kernel_impl": 0,
    "gpu_kernel_impl_nocast": 0,
    "BinaryFunctor": -1,
    "AUnaryFunctor": -1,
    "BUnaryFunctor": -1,
    "func_wrapper_t": -1,
    "ReduceOp": 1,
}
_PLUMBING = re.compile(r"[aA]rray<char|(Trivial)?OffsetCalculator<|memory::(Load|Store)With")
#: After its tile, a Tensile kernel lists a hundred tuning parameters.
_TENSILE = re.compile(r"(Cijk_\w*?_MT\d+x\d+x\d+)_\w{40,}")


def short_kernel_names(names: Iterable[str]) -> dict[str, str]:
    """For one list. Kernels that would look the same get the words in which they differ, in brackets."""
    shortened = {name: short_kernel_name(name) for name in names}
    alike = defaultdict(list)
    for name, short in shortened.items():
        alike[short].append(name)
    for group in alike.values():
        if len(group) > 1:
            for name, words in _differences(group):
                shortened[name] += f" [{' '.join(words)}]"
    return shortened


def _differences(names: list[str]) -> Iterator[tuple[str, list[str]]]:
    words = {name: _WORD.findall(readable_name(name)) for name in names}
    pending: list[tuple[list[str], list[str]]] = [(names, [])]
    while pending:
        group, found = pending.pop()
        columns = zip_longest(*map(words.__getitem__, group), fillvalue="-")
        if len(group) == 1:
            yield group[0], found
        elif differing := next((column for column in columns if len(set(column)) > 1), None):
            by_word = defaultdict(list)
            for name, word in zip(group, differing, strict=True):
                by_word[word].append(name)
            pending += [(part, [*found, word]) for word, part in by_word.items()]
        else:
            yield from ((name, [*found, f"#{number}"]) for number, name in enumerate(group, 1))


@lru_cache(maxsize=4096)  # each range lists many of the same
def short_kernel_name(name: str) -> str:
    """Drop a C++ name's return type, parameters and common namespaces, and as many templates as it takes."""
    name = readable_name(name)
    if tensile := _TENSILE.match(name):
        return f"{tensile[1]}.."
    if not name.startswith(("void ", "_Z")) and "::" not in name and "*" not in name:
        return name  # such as "Memcpy HtoD (Pinned -> Device)"
    function = _parse(name)
    for depth in (3, 2, 1):
        if len(short := function.text(depth)) <= _LONGEST:
            return short or name
    # The numbers are mostly sizes of blocks, and say less than the names do.
    function.arguments = [each for each in function.arguments if not each.name.isdigit()]
    while len(short := function.text(1)) > _LONGEST and len(function.arguments) > 1:
        function.arguments.pop()
    return short


@dataclass
class _Term:
    """A name, its template arguments, and the text after them."""

    name: str = ""
    arguments: list[_Term] = field(default_factory=list)
    rest: str = ""

    def text(self, depth: int) -> str:
        if not self.arguments:
            return _tidy(self.name)
        inner = ", ".join(each.text(depth - 1) for each in self.arguments) if depth else ""
        space = " " if inner.endswith(">") else ""
        return f"{_tidy(self.name)}<{inner}{space}>{_tidy(self.rest)}"


def _parse(name: str) -> _Term:
    open_terms, parentheses = [_Term()], 0
    for depth, piece in function_pieces(name):
        if depth >= _MOST_NESTED:
            continue
        while depth + 1 > len(open_terms):
            open_terms[-1].arguments.append(_Term())
            open_terms.append(open_terms[-1].arguments[-1])
        term = open_terms[depth]
        parentheses += piece.endswith("(") - (piece == ")")
        if depth + 1 < len(open_terms):  # the closing bracket
            del open_terms[depth + 1 :]
        elif piece == "<" and not parentheses:
            continue
        elif piece.endswith(",") and depth and not parentheses:
            _add_text(term, piece[:-1])
            open_terms.pop()
        else:
            _add_text(term, piece)
    return _simplified(open_terms[0])


def _add_text(term: _Term, text: str) -> None:
    if term.arguments:
        term.rest += text
    else:
        term.name += text


def _simplified(term: _Term) -> _Term:
    term.name = _NOISE.sub("", _NAMESPACES.sub("", term.name)).strip()
    position = _WRAPPERS.get(term.name)
    if position is not None and len(term.arguments) > max(position, 0):
        return _simplified(term.arguments[position])
    arguments = [_simplified(each) for each in term.arguments]
    term.arguments = [each for each in arguments if not _PLUMBING.match(each.text(1))] or arguments
    if _LAMBDA.search(term.rest):
        term.rest = ""  # the template's arguments give the type already
    return term


def _tidy(text: str) -> str:
    """A lambda becomes the function that it is in, and the type that it takes."""
    text = _NAMESPACES.sub("", text).rstrip()
    if types := _LAMBDA.findall(text):
        function = text.partition("(")[0].removesuffix("::operator").rstrip()
        return f"{function}({types[-1]})"
    return text
