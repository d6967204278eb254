"""Frozen dataclasses that are cheap to define.

`@dataclass(frozen=True)` compiles six methods for each class, in every process. For the value types that a join
loads, that took a quarter of its time to a certificate. `@frozen` gives all classes the same six, which read the
class's fields. The types of the public API stay plain dataclasses.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Like `@dataclass(frozen=True)`. Of `field`, it takes `default`, `default_factory`, `repr` and `compare`."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise `dataclass` works one out from the signature.
    for name, method in _METHODS.items():
        if name not in vars(cls):
            setattr(cls, name, method)
    return dataclass(cls, init=False, repr=False, eq=False)


class _Shape(NamedTuple):
    names: tuple[str, ...]
    known: frozenset[str]
    defaults: dict[str, Any]
    factories: dict[str, Any]
    compared: tuple[str, ...]


@cache
def _shape(cls: Any) -> _Shape:
    every = fields(cls)
    return _Shape(
        tuple(each.name for each in every),
        frozenset(each.name for each in every),
        {each.name: each.default for each in every if each.default is not MISSING},
        {each.name: each.default_factory for each in every if each.default_factory is not MISSING},
        tuple(each.name for each in every if each.compare),
    )


def _init(self: Any, /, *positional: Any, **named: Any) -> None:
    names, known, defaults, factories, _ = _shape(self.__class__)
    given = dict(zip(names, positional, strict=False), **named)
    values = self.__dict__
    values.update(defaults)
    values.update(given)
    for name, make in factories.items():
        if name not in given:
            values[name] = make()
    if len(given) != len(positional) + len(named) or values.keys() != known:
        raise TypeError(f"{type(self).__name__} takes {', '.join(names)}, each once")
    if hasattr(self, "__post_init__"):
        self.__post_init__()


def _compared(value: Any) -> tuple[Any, ...]:
    return tuple([getattr(value, name) for name in _shape(value.__class__).compared])


def _eq(self: Any, other: Any) -> Any:
    return _compared(self) == _compared(other) if other.__class__ is self.__class__ else NotImplemented


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: Any, name: str, *_: Any) -> NoReturn:
    raise FrozenInstanceError(f"cannot change field {name!r}")


_METHODS = {
    "__init__": _init,
    "__eq__": _eq,
    "__hash__": lambda self: hash(_compared(self)),
    "__repr__": _repr,
    "__setattr__": _refuse,
    "__delattr__": _refuse,
}
