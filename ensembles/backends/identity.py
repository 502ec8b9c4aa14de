"""Telling a user's functions apart, from one process to the next, by their code and the values that they read."""

import dis
import functools
import hashlib
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

DEEPEST = 6
_SCALARS = str | bytes | int | float | Enum | PurePath | None
_SECRET = re.compile(r"(?:key|token|secret|password)$", re.I)
_MUTATORS = {"append", "extend", "add", "update", "setdefault", "pop", "remove", "insert", "clear"}


def identity_of(function: Callable[..., Any]) -> str:
    """Changes with anything that may change its replies, as far as can be seen."""
    return _digest(_Description(strict=True).of(function))


def signature_of(function: Callable[..., Any]) -> str:
    """Leaves out bytecode, globals and containers, so that it holds across versions of Python and of the app."""
    return _digest(_Description(strict=False).of(function))


def _digest(description: Any) -> str:
    return hashlib.sha256(repr(description).encode(errors="replace")).hexdigest()[:32]


class _Description:
    def __init__(self, *, strict: bool) -> None:
        self._strict = strict

    def of(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, _SCALARS):
            return repr(value)
        if depth > DEEPEST or isinstance(value, ModuleType | type):
            return getattr(value, "__name__", type(value).__name__)
        match value:
            case FunctionType():
                return self._function(value, depth)
            case MethodType():
                return self.of(value.__func__, depth), self._attributes(value.__self__, value.__func__)
            case functools.partial():
                return self.of((value.func, *value.args), depth), self._named(value.keywords, depth)
            case tuple():
                return [self.of(item, depth + 1) for item in value]
            case list() | set() | frozenset() | Mapping() if not self._strict:
                return type(value).__name__
            case list():
                return self.of(tuple(value), depth)
            case set() | frozenset():
                return sorted(repr(self.of(item, depth + 1)) for item in value)
            case Mapping():
                return self._named(value, depth)
        call = inspect.getattr_static(type(value), "__call__", None) if depth == 0 else None
        wrapped = inspect.getattr_static(value, "__wrapped__", call)
        return type(value).__qualname__, self.of(wrapped, depth + 1), self._attributes(value, call)

    def _function(self, function: FunctionType, depth: int) -> Any:
        codes = list(_codes(function.__code__))
        names = [name for code in codes for name in code.co_names]
        constants = [one for code in codes for one in code.co_consts if not isinstance(one, CodeType)]
        read = dict(inspect.getclosurevars(function).nonlocals)
        if self._strict:
            read |= {name: value for name in names if _is_setting(value := function.__globals__.get(name), function)}
            body: Any = [code.co_code for code in codes], self.of(constants, depth)
        else:
            body = [constant for constant in constants if isinstance(constant, str)]
        state = _written_by(function)
        read = {name: value for name, value in read.items() if name not in state and value is not function}
        defaults = self.of(function.__defaults__, depth), self._named(function.__kwdefaults__ or {}, depth)
        return function.__name__, names, body, defaults, self._named(read, depth)

    def _named(self, values: Mapping[Any, Any], depth: int) -> Any:
        """A key can be changed without changing the model."""
        kept = {str(name): value for name, value in values.items() if not _SECRET.search(str(name))}
        return [(name, self.of(kept[name], depth + 1)) for name in sorted(kept)]

    def _attributes(self, owner: Any, method: Any) -> Any:
        state, own = _written_by(method), getattr(owner, "__dict__", {})
        return self._named({k: v for k, v in own.items() if isinstance(v, _SCALARS) and k not in state}, 0)


def _is_setting(value: Any, function: FunctionType) -> bool:
    """Of the globals, flags and errors are a program's passing state, and other modules are not its own."""
    if isinstance(value, FunctionType):
        return value.__module__ == function.__module__
    return not isinstance(value, bool | BaseException | None)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _written_by(function: Any) -> set[str]:
    """The variables that it changes itself, such as a count or a log of its calls."""
    if not isinstance(function, FunctionType):
        return set()
    written = set()
    for code in _codes(function.__code__):
        for _, line in itertools.groupby(
            dis.get_instructions(code), lambda one: one.positions and one.positions.lineno
        ):
            steps = list(line)
            written |= {one.argval for one in steps if one.opname in ("STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR")}
            pairs = [(one, after) for one, after in itertools.pairwise(steps) if isinstance(one.argval, str)]
            written |= {
                one.argval for one, after in pairs if isinstance(after.argval, str) and after.argval in _MUTATORS
            }
            if any(one.opname == "STORE_SUBSCR" for one in steps):
                written |= {one.argval for one in steps if one.opname in ("LOAD_DEREF", "LOAD_GLOBAL")}
    return written
