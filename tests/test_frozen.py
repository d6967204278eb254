"""`@frozen` beside the standard library's frozen dataclass."""

import copy
from dataclasses import FrozenInstanceError, asdict, dataclass, field, replace
from functools import cached_property

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubejoin.frozen import frozen


def define(decorator):
    @decorator
    class Base:
        name: int
        secret: int = field(default=0, repr=False)

    @decorator
    class Value(Base):
        note: int = field(default=0, compare=False)
        rest: tuple = field(default_factory=tuple)

        def __post_init__(self):
            if self.name == 2:
                raise ValueError

        @cached_property
        def double(self):
            return 2 * self.name

    return Base, Value


OURS, THEIRS = define(frozen), define(dataclass(frozen=True))
NUMBERS = st.integers(0, 2)
CALLS = st.tuples(
    st.sampled_from([0, 1]),
    st.lists(NUMBERS, max_size=5),
    st.dictionaries(st.sampled_from(["name", "secret", "note", "rest", "self"]), NUMBERS, max_size=2),
)


def made(kinds, call):
    kind, positional, named = call
    try:
        return kinds[kind](*positional, **named)
    except (TypeError, ValueError) as problem:
        return type(problem)


def behaviour(kinds, first, second):
    one, other = made(kinds, first), made(kinds, second)
    if isinstance(one, type):
        return one
    return repr(one), asdict(one), hash(one), one == other, one == copy.copy(one), repr(replace(one, name=1))


@given(CALLS, CALLS)
def test_it_behaves_like_a_frozen_dataclass(first, second):
    assert behaviour(OURS, first, second) == behaviour(THEIRS, first, second)


def test_a_field_without_compare_and_a_cached_property_play_no_part_in_equality():
    value = OURS[1](1, note=1)
    assert (value.double, value, replace(value, name=3).double) == (2, OURS[1](1, note=2), 6)


def test_a_value_cannot_be_changed():
    value = OURS[1](1)
    with pytest.raises(FrozenInstanceError):
        value.name = 3
    with pytest.raises(FrozenInstanceError):
        del value.name


def test_each_value_gets_its_own_default():
    @frozen
    class Holder:
        items: list = field(default_factory=list)

    assert Holder().items is not Holder().items
