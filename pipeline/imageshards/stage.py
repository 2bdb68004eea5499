"""What our Beam transforms share: typed stages, side inputs, work with state, and the two shuffles."""

import os
import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, dataclass_transform, get_args, get_type_hints

import apache_beam as beam
from apache_beam.typehints.decorators import IOTypeHints

from imageshards.blocks import Block, Task
from imageshards.output import Status

In = TypeVar("In")
Out = TypeVar("Out")
_HELD_BY_A_WORKER = 32_768

if TYPE_CHECKING:
    # Beam checks `expand`'s annotations as it builds the graph, but leaves `|` untyped. These tell mypy.
    class PCollection(Generic[In]):
        pipeline: Any
        element_type: type[In]

        def __or__(self, stage: "_Transform[In, Out]") -> "PCollection[Out]": ...

    class _Transform(Generic[In, Out]):
        def expand(self, elements: PCollection[In], /) -> PCollection[Out]: ...

        def __rrshift__(self, label: str) -> "_Transform[In, Out]": ...
else:
    PCollection, _Transform = beam.PCollection, beam.PTransform


@dataclass_transform(eq_default=False)
class Stage(_Transform[In, Out]):
    """A transform from one collection to another. Its fields are its settings and its side inputs."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(eq=False)(cls)

    def __post_init__(self) -> None:
        super().__init__()


class _Stateless(beam.DoFn):
    def __dir__(self) -> list[str]:
        # Beam searches every listed method for state and timers, eight times for each step. With this, a job
        # of a few rows takes 0.5 s in place of 0.75.
        return []


class _Call(_Stateless):
    def __init__(self, function: Callable[..., Any], gives_many: bool) -> None:
        self._function, self._gives_many = function, gives_many

    def default_label(self) -> str:
        return self._function.__name__

    def process(self, element: Any, *arguments: Any) -> Any:
        result = self._function(element, *arguments)
        return result if self._gives_many else [result]


def Map(function: Callable[..., Any], *arguments: Any) -> Any:
    """As `beam.Map`, and quicker to build. The function must declare what it returns."""
    kind = get_type_hints(function)["return"]
    return beam.ParDo(_Call(function, gives_many=False), *arguments).with_output_types(kind)


def FlatMap(function: Callable[..., Iterable[Any]], *arguments: Any) -> Any:
    """As `beam.FlatMap`, and quicker to build. The function must declare what it yields."""
    (kind,) = get_args(get_type_hints(function)["return"])
    return beam.ParDo(_Call(function, gives_many=True), *arguments).with_output_types(kind)


def _same(value: In) -> In:
    return value


def as_one(single: PCollection[In]) -> Any:
    """A collection's one value, as a side input. Use it in place of Beam's `AsSingleton`.

    It takes a copy. If a collection is also some step's main input, the local runner may take that step for
    its producer, depending on Python's hash seed, and then gives an empty side input without an error.
    """
    kind, known = single.element_type, vars(single)
    if "one_copy" not in known:  # every step adds to the time that a job takes to start
        known["one_copy"] = single | f"Copy{kind.__name__}" >> Map(_same).with_output_types(kind)
    return beam.pvalue.AsSingleton(known["one_copy"])


def _field(value: Any, name: str) -> Any:
    return getattr(value, name)


def field_of(values: PCollection[Any], name: str, label: str = "") -> PCollection[Any]:
    """That field of each element, with the type that the elements' class declares for it."""
    kind = get_type_hints(values.element_type)[name]
    return values | (label or name.title()) >> Map(_field, name).with_output_types(kind)


def _with_any_key(value: Any) -> tuple[bytes, Any]:
    return os.urandom(4), value


def _values(group: tuple[bytes, Iterable[Any]]) -> Iterable[Any]:
    return group[1]


class Spread(Stage[In, In]):
    """Spreads a few descriptions over the workers, in a third of the steps that `beam.Reshuffle` has."""

    def expand(self, values: PCollection[In]) -> PCollection[In]:
        taking = FlatMap(_values).with_output_types(values.element_type)
        return values | "Key" >> Map(_with_any_key) | beam.GroupByKey() | "Values" >> taking


class _Pickled(beam.coders.Coder):
    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value, 5)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        return 1 << 16


def bulky(kind: type[In]) -> type[In]:
    """Marks a type of element that Beam must not weigh for its metrics, which it does by encoding it."""
    beam.coders.registry.register_coder(kind, _Pickled)
    return kind


for _kind in Block, *Block.__subclasses__():
    beam.coders.registry.register_coder(_kind, _Pickled)


class WithSeveralOutputs(beam.PTransform):
    def default_type_hints(self) -> IOTypeHints:
        # Beam reads `expand`'s annotation as one collection's type, and warns of anything else.
        return IOTypeHints.empty()


class Sum(beam.CombineFn):
    """Adds up values that have an `add` method, such as `Counts`."""

    def __init__(self, empty: Callable[[], Any], status: Status) -> None:
        self._empty, self._status = empty, status

    def create_accumulator(self) -> Any:
        return self._empty()

    def add_input(self, total: Any, value: Any) -> Any:
        with self._status.noting_failure():
            return total.add(value)

    def merge_accumulators(self, totals: Iterable[Any]) -> Any:
        merged = self._empty()
        for total in totals:
            self.add_input(merged, total)
        return merged

    def extract_output(self, total: Any) -> Any:
        return total


class RunTask(_Stateless):
    """Makes a task for each bundle, from the side inputs, and gives it each element, or a block's values."""

    _task: Task[Any, Any] | None = None

    def __init__(self, make: Callable[..., Task[Any, Any]], status: Status) -> None:
        self._make, self._status = make, status

    def start_bundle(self) -> None:
        self.teardown()  # a bundle that failed may have left work behind

    def process(
        self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam, **sides: Any
    ) -> Iterator[Any]:
        self._latest = windowed.with_value(None)
        with self._status.noting_failure():
            self._task = self._task or self._make(**sides)
            yield from self._task.take(element if isinstance(element, Block) else [element])

    def finish_bundle(self) -> Iterator[Any]:
        if self._task:
            with self._status.noting_failure():
                yield from map(self._latest.with_value, self._task.finish())
            self.teardown()

    def teardown(self) -> None:
        if self._task:
            self._task.close()
        self._task = None


Address = Callable[[Any, Any], tuple[int, int]]
Group = tuple[int, Iterable[Any]]  # a key and its blocks


def one_of(text: str, things: int, together: int = 16_384) -> tuple[int, int]:
    """An address that gathers about `together` of so many `things` by a text of theirs."""
    return zlib.crc32(text.encode(errors="surrogateescape")) % (things // together + 1), 0


def values_in(group: Group) -> Iterator[Any]:
    return (value for block in group[1] for value in block)


class _Keying(Task[Any, tuple[int, Block]]):
    def __init__(self, address: Address, side: Any) -> None:
        self._address, self._side, self._held = address, side, 0
        self._by_address: dict[tuple[int, int], list[Any]] = defaultdict(list)

    def take(self, block: Iterable[Any]) -> Iterator[tuple[int, Block]]:
        self._kind: Any = type(block)
        for value in block:
            self._by_address[self._address(value, self._side)].append(value)
            self._held += 1
        return self.finish() if self._held >= _HELD_BY_A_WORKER else iter(())

    def finish(self) -> Iterator[tuple[int, Block]]:
        held, self._by_address, self._held = self._by_address, defaultdict(list), 0
        return ((key, self._kind(values, order)) for (key, order), values in held.items())


class GroupBlocks(Stage[Any, Group]):
    """Shuffles the values of blocks, and of `others`, by their `address(value, side)`: a key and an order."""

    address: Address
    side: PCollection[Any]  # of one element
    others: Sequence[PCollection[Any] | None] = ()

    def expand(self, blocks: PCollection[Any]) -> PCollection[Group]:
        keyed = []
        for number, each in enumerate(filter(None, [blocks, *self.others])):
            keying = beam.ParDo(RunTask(partial(_Keying, self.address), Status()), side=as_one(self.side))
            keyed.append(each | f"Key{number}" >> keying.with_output_types(tuple[int, Block]))
        return (keyed | beam.Flatten() if len(keyed) > 1 else keyed[0]) | beam.GroupByKey()
