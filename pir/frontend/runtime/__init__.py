"""What converted code calls. With no trace running, each function does what Python would."""

from __future__ import annotations

import builtins
import functools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from pir.core.diagnostics.errors import TracedValueError
from pir.core.support.interception import thread
from pir.frontend.guards.guard import ABSENT
from pir.frontend.guards.libraries import is_library
from pir.frontend.guards.reachable import CONTAINERS, is_atom, items_of
from pir.frontend.heap.locations import NO_RESULT, UNBOUND, Cell, Entry, Location
from pir.frontend.runtime import branches, loops, objects, operators, python_builtins
from pir.frontend.runtime.calls import call
from pir.frontend.runtime.messages import message
from pir.frontend.runtime.sequences import make_sequence
from pir.frontend.tracers.alternatives import Maybe
from pir.frontend.tracers.boundary import present, seen
from pir.frontend.tracers.retracing import Retrace
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Array, Proxy, Scalar, Tracer

AssertionError, BaseException = builtins.AssertionError, builtins.BaseException
Thunk = Callable[[], Any]


def _or_plain(plain: Callable[..., Any]) -> Callable[[Any], Any]:
    """A closure may outlive its trace, or be called by pir as one of an op's rules."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(function)(
            lambda *args: (function if thread.intercept else plain)(*args)
        )

    return decorate


def _first(x: Any = None, *others: Any) -> Any:
    return x


# Variables.


def _cells(naming: Any) -> list[Location]:
    names = naming.__code__.co_freevars
    return [Cell(cell, None, name) for name, cell in zip(names, naming.__closure__ or ())]


def _location(naming: Any) -> Location:
    """The variable that `lambda: x` reads."""
    if naming.__closure__:
        return _cells(naming)[0]
    (name,) = naming.__code__.co_names
    return Entry(naming.__globals__, name, name)


@_or_plain(_first)
def enter(variables: Any, *packed: Any) -> None:
    for thing in (*(variables.__closure__ or ()), *packed):
        current().births.add(thing)


def local(x: Any, name: str) -> Any:
    if x is UNBOUND or (type(x) is Maybe and x.missing is UNBOUND):
        problem = f"cannot access local variable {name!r} where it is not associated with a value"
        if x is UNBOUND:
            raise raising(UnboundLocalError(problem))
        x = x.checked(UnboundLocalError(problem))
    if is_atom(x) or not thread.intercept:
        return x
    is_pirs = name.startswith("__") or sys._getframe(1).f_globals is vars(python_builtins)
    if isinstance(x := seen(x), Tracer) and not is_pirs:
        x.suggest_name(name)
    elif hasattr(type(x), "__next__") and not is_pirs:
        current().named[id(x)] = x
    return x


def variable(naming: Any) -> Any:
    """A global, or a variable of an enclosing function."""
    if thread.intercept and not is_library(naming.__globals__.get("__name__", "")):
        location = _location(naming)
        current().read(location, location.get())
    return local(naming(), (naming.__code__.co_freevars or naming.__code__.co_names)[0])


@_or_plain(_first)
def will_assign(naming: Any) -> None:
    current().will_write(_location(naming))


def assign(naming: Any, value: Any) -> Any:
    will_assign(naming)
    _location(naming).set(value)
    return value


# Objects.


class _Access:
    """Turns the syntax for attributes and items into calls."""

    __slots__ = ("holder",)

    def __getattribute__(self, name: str) -> Any:
        return objects.get_attribute(_holder(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        objects.set_attribute(_holder(self), name, value)

    def __delattr__(self, name: str) -> None:
        objects.set_attribute(_holder(self), name, ABSENT)

    def __getitem__(self, key: Any) -> Any:
        return objects.get_item(_holder(self), key)

    def __setitem__(self, key: Any, value: Any) -> None:
        objects.set_item(_holder(self), key, value)

    def __delitem__(self, key: Any) -> None:
        objects.delete_item(_holder(self), key)


_holder, _set_holder = vars(_Access)["holder"].__get__, vars(_Access)["holder"].__set__


@_or_plain(_first)
def access(holder: Any) -> Any:
    _set_holder(proxy := _Access(), holder)
    return proxy


@dataclass
class _Operand:
    old: Any
    operator: str

    def __iadd__(self, value: Any) -> Any:
        return operate(self.operator, self.old, value)


class _Update(_Access):
    """`updating(x, name)[key] += value` stands for any augmented assignment to `x[key]`."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        holder, operator = _holder(self)
        return _Operand(getattr(access(holder), name), operator)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(access(_holder(self)[0]), name, value)

    def __getitem__(self, key: Any) -> Any:
        holder, operator = _holder(self)
        return _Operand(access(holder)[key], operator)

    def __setitem__(self, key: Any, value: Any) -> None:
        holder, _ = _holder(self)
        is_view = type(holder) is type(value) is Array and value.storage is holder.storage
        if not is_view:  # which has been written through
            access(holder)[key] = value


def updating(holder: Any, operator: str) -> Any:
    _set_holder(proxy := _Update(), (holder, operator))
    return proxy


@_or_plain(_first)
def created(container: Any) -> Any:
    current().births.add(container)
    return container


@_or_plain(_first)
def contents(x: Any) -> Any:
    """For syntax that looks into an object, such as unpacking."""
    x = present(x)
    is_iterable = not (hasattr(type(x), "__enter__") or hasattr(type(x), "keys"))
    if is_iterable and objects.special_method(x, "__iter__"):
        return call(iter, x)
    pending, met = [x], set()
    for part in pending:
        if is_atom(part) or isinstance(part, Tracer | Proxy) or id(part) in met:
            continue
        met.add(id(part))
        if isinstance(part, (*CONTAINERS, tuple)):
            current().read_items(part)
            pending += (item for item in items_of(part) if type(item) in (list, tuple))
        else:
            current().watch(part)
    return x


@_or_plain(_first)
def subject(x: Any) -> Any:
    """`case True` compares by identity, so it must get the number itself."""
    if type(x := contents(x)) is Scalar and x.value.weak:
        return x.constant("`match` needs the value of its subject", "write `if` and `elif`")
    return tuple(map(subject, x)) if type(x) is tuple else x


# Calls and operators.


@_or_plain(_first)
def callee(function: Any) -> Any:
    return functools.partial(call, function)


@_or_plain(_first)
def sequence_maker(function: Any) -> Any:
    return functools.partial(make_sequence, function)


_PLAIN_OPERATORS: dict[str, Any] = operators.FUNCTIONS | {
    "not": operator.not_,
    "is": operator.is_,
    "is not": operator.is_not,
    "in": lambda item, items: item in items,
    "not in": lambda item, items: item not in items,
}
operate = _or_plain(lambda name, *operands: _PLAIN_OPERATORS[name](*operands))(operators.operate)
truth = _or_plain(bool)(branches.truth)
choose = branches.choose


def compare(names: Sequence[str], left: Any, following: Thunk, *others: Thunk) -> Any:
    result = operate(names[0], left, right := following())
    return and_(result, lambda: compare(names[1:], right, *others)) if others else result


def _is_flag(x: Any) -> bool:
    return type(x) is Scalar and x.dtype.kind == "b"


def and_(left: Any, right: Thunk) -> Any:
    return choose(truth(left), right, lambda: False if _is_flag(left) else left)


def or_(left: Any, right: Thunk) -> Any:
    value = left.value if type(left) is Maybe else left
    return choose(truth(left), lambda: True if _is_flag(left) else value, right)


# Statements.


def if_(test: Any, yes: Thunk, no: Thunk, live: Any, dead: Any) -> None:
    if type(test) is bool:
        return yes() if test else no()  # type: ignore[no-any-return]
    choose(test, yes, no, _cells(live), _cells(dead))


def while_(test: Thunk, body: Thunk, live: Any, dead: Any) -> None:
    if thread.intercept:
        return loops.while_(test, body, _cells(live), _cells(dead))
    while test():
        body()


def for_(
    items: Any, stop: Any, body: Callable[[Any], None], live: Any, dead: Any, is_comprehension: bool
) -> None:
    if thread.intercept:
        variables = _cells(live), _cells(dead)
        return loops.for_(items, stop and _location(stop), body, *variables, is_comprehension)
    for item in items:
        body(item)
        if stop and stop():
            return


@_or_plain(_first)
def raising(error: Any) -> Any:
    error = call(error) if isinstance(error, type) else error
    current().raised.append(error)
    return error


@_or_plain(lambda *args: nullcontext())
@contextmanager
def trying(caught: Thunk, has_finally: bool = False) -> Iterator[None]:
    session = current()
    session.handlers.append(caught)
    session.finalisers += has_finally
    try:
        yield
    finally:
        session.handlers.pop()
        session.finalisers -= has_finally


@_or_plain(_first)
def managed(manager: Any) -> Any:
    """What a `with` enters in place of `manager`, so that the user's methods are converted."""
    enter, leave = (objects.special_method(manager, x) for x in ("__enter__", "__exit__"))
    if enter and leave:
        return _Manager(
            functools.partial(call, enter, manager), functools.partial(call, leave, manager)
        )
    if type(manager) is suppress:
        stack = ExitStack()
        stack.enter_context(manager)
        stack.push(lambda kind, error, traceback: error and handling(error))
        stack.enter_context(trying(lambda: vars(manager)["_exceptions"]))
        return stack
    return contents(manager)


@dataclass
class _Manager:
    enter: Thunk
    leave: Callable[..., Any]

    def __enter__(self) -> Any:
        return self.enter()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        if (is_swallowed := self.leave(kind, error, traceback)) and error:
            handling(error)
        return is_swallowed


@_or_plain(_first)
def handling(error: Any = None) -> None:
    """An `except` must not take pir's own trouble for an error in the function."""
    error = error or sys.exception()
    is_failure = error is current().failure
    if isinstance(error, Retrace | TracedValueError) or (
        is_failure and isinstance(error, Exception)
    ):
        raise error
