"""A node is an ordinary function, with the facts that the engine needs to run it on tiles."""

import inspect
import math
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
import xarray as xr

from flowtex.contract.arrays import as_samples, first_plane, rewrap, with_z
from flowtex.contract.fingerprint import code_digest
from flowtex.contract.ports import GROUPING, LENGTH, SCALES, VALIDITY, Lengths, Mark
from flowtex.contract.signature import Parameter, Port, Signature
from flowtex.contract.window import Size, Window, mirrored, whole_of

T = TypeVar("T")
Rule: TypeAlias = T | Callable[..., T]
"""A rule is a constant, or a function that takes any of the node's parameters by name."""
NodeKind = Literal["map", "value", "learner", "reduce", "augment"]
IN_VOLUME = "in_volume"


def rule_arguments(rule: Rule[Any]) -> list[str]:
    return list(inspect.signature(rule).parameters) if callable(rule) else []


def required_arguments(rule: Rule[Any]) -> set[str]:
    """Return the names of a rule's arguments that have no default."""
    parameters = inspect.signature(rule).parameters.values() if callable(rule) else ()
    return {each.name for each in parameters if each.default is each.empty}


def evaluate_rule(rule: Rule[T], params: Mapping[str, Any]) -> T:
    if not callable(rule):
        return rule
    return rule(**{name: params[name] for name in rule_arguments(rule) if name in params})


def rule_per_axis(rule: Rule[Any], params: Mapping[str, Any], in_volume: bool) -> list[int]:
    """Evaluate a rule for a number of cells once for each of z, y and x.

    The rule may also give a number for each of z, y and x itself, and may ask for `in_volume`.
    """
    params = {IN_VOLUME: in_volume, **params}

    def along(axis: int) -> int:
        value: Any = evaluate_rule(
            rule, {name: _along(axis, each) for name, each in params.items()}
        )
        if isinstance(value, tuple | list):
            value = value[0] if len(value) == 2 and not axis else value[axis - 3]
        return math.ceil(value)

    return [along(axis) for axis in range(3)]


def rule_as_size(rule: Rule[Any], params: Mapping[str, Any], in_volume: bool) -> Size:
    """Evaluate a rule for a number of cells, and return the larger of y and x as the side."""
    z, y, x = rule_per_axis(rule, params, in_volume)
    return Size(max(y, x), z)


def _along(axis: int, value: Any) -> Any:
    if isinstance(value, Lengths):
        return value[axis]
    return tuple(_along(axis, each) for each in value) if type(value) is tuple else value


def in_cells(length: Any, width: float, depth: float | None = None) -> Any:
    """Divide a length, or each of several, by a cell's width, or by its width and its depth."""
    if isinstance(length, tuple | list):
        return type(length)(in_cells(each, width, depth) for each in length)
    if not isinstance(length, int | float):
        return length
    return Lengths(length / depth, length / width, length / width) if depth else length / width


def sum_partials(partials: Iterator[xr.Dataset]) -> xr.Dataset:
    """Return the sum of the partials, in which a coordinate that one of them lacks counts as 0."""
    total = next(partials)
    for partial in partials:
        total, partial = xr.align(total, partial, join="outer", fill_value=0)
        total = total + partial
    return total


@dataclass(eq=False)
class Node:
    """A node is a registered function with its options, which `flowtex.node` explains."""

    function: Callable[..., Any]
    kind: NodeKind
    signature: Signature
    halo: Rule[float] = 0
    crops: Rule[bool] = False
    coarsen: Rule[int] = 1
    refine: bool = False
    grid: Rule[int | None] = None
    align: Rule[int] = 1
    sizes: Rule[Mapping[str, Any] | None] = None
    blockwise: bool = False
    window: Rule[Any] = None
    overlap: Rule[Any] = 0
    least_window: Rule[Any] = None
    by_plane: Rule[bool] = False
    unused: Rule[Any] = ()
    scratch: Rule[float] = 1.0
    cost: float | None = None
    extra: str = ""
    fit: "Node | None" = None
    samples: Rule[int | None] = None
    anywhere: bool = False
    unlabelled: int = 0
    trial: Mapping[str, Any] = field(default_factory=dict)
    preview: Mapping[str, float] = field(default_factory=dict)
    steady: bool = False
    combine: Callable[..., xr.Dataset] = sum_partials
    keeps: float = 0
    near_labels: int = 0
    retired: tuple[str, ...] = ()
    migrate: Callable[[xr.Dataset, Mapping[str, Any]], xr.Dataset] | None = None
    installed: bool = field(default=False, init=False)
    """Whether it was registered through an entry point, so that every worker can import it."""
    standard: bool = field(default=False, init=False)
    """Whether it ships with flowtex, whose own tests check it."""
    source_digest: str | None = field(default=None, init=False)
    """A digest of its package or plugin as imported. A notebook's or script's node has none."""

    def __post_init__(self) -> None:
        self.__doc__ = inspect.getdoc(self.function)
        self.__wrapped__ = self.function

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def address(self) -> str:
        return f"{self.function.__module__}:{self.name}"

    @property
    def fingerprint(self) -> str:
        """Text that changes whenever the node's code does."""
        if self.source_digest:
            return self.source_digest
        rules = (self.halo, self.coarsen, self.grid, self.align, self.samples, self.combine)
        flags = (self.crops, self.refine, self.blockwise, self.anywhere, self.unlabelled)
        return code_digest((self.function, flags, self.near_labels, rules))

    @cached_property
    def learned_port(self) -> str | None:
        """The port that receives the result of `fit`, which is the last `Value` port."""
        return self.value_ports[-1] if self.fit and self.value_ports else None

    @property
    def value_ports(self) -> list[str]:
        return [name for name, port in self.signature.ports.items() if port.dims is None]

    def port_for(self, name: str, owner: "Node") -> Port | None:
        """Return the port for an input of `owner`, which is this node or the node that it fits."""
        if name in owner.ports or name == owner.learned_port:
            return self.signature.ports.get(name)
        return self.signature.ports.get(name, self.signature.any_port)

    @cached_property
    def ports(self) -> dict[str, Port]:
        """The inputs that a graph wires, those of `fit` included."""
        ports = dict(self.signature.ports)
        for name, port in self.fit.ports.items() if self.fit else ():
            ports.setdefault(name, port)
        return {
            n: port for n, port in ports.items() if n != self.learned_port and not port.supplied
        }

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters that a graph sets, those of `fit` included."""
        return {**(self.fit.parameters if self.fit else {}), **self.signature.parameters}

    @cached_property
    def outputs(self) -> dict[str, Port]:
        """The outputs that a graph can wire: the function's results, then the value of `fit`."""
        if not self.learned_port:
            return self.signature.outputs
        learned = replace(self.signature.ports[self.learned_port], optional=False)
        return {**self.signature.outputs, self.learned_port: learned}

    @property
    def learns(self) -> bool:
        """Whether the node is fitted, so that it can take `fit: image` or `fit: training`."""
        return self.fit is not None or self.kind in ("learner", "reduce")

    @property
    def takes_groups(self) -> bool:
        return any(port.supplied is GROUPING for port in self.signature.ports.values())

    @property
    def pairs_classes(self) -> bool:
        return any(port.dims and port.dims.pairs for port in self.signature.outputs.values())

    def takes_z(self, in_volume: bool) -> bool:
        """Tell whether the function's rasters have a z dim, which `z?` gives only in a volume."""
        signature = self.signature
        ports = (*signature.ports.values(), signature.any_port, *signature.outputs.values())
        named = (port.dims for port in ports if port and port.dims)
        return any("z" in (dims.names if in_volume else dims.required) for dims in named)

    @cached_property
    def lengths(self) -> tuple[str, ...]:
        """The names of the parameters of type `Pixels`."""
        return self.marked(LENGTH)

    def marked(self, mark: Mark) -> tuple[str, ...]:
        """Return the function's parameters whose type has this mark."""
        return tuple(n for n, each in self.signature.parameters.items() if each.marked(mark))

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        """Run on whole arrays, supplying what the engine would: margins, mask, window and fit."""
        if self.kind == "augment":
            return self.function(*inputs, **keywords)
        ports = dict(zip(self.signature.ports, inputs, strict=False))
        ports |= {n: given for n, given in keywords.items() if n not in self.parameters}
        params = {n: keywords.get(n, each.default) for n, each in self.parameters.items()}
        if self.fit and self.learned_port and self.learned_port not in ports:
            given = {n: port for n, port in ports.items() if self.fit.port_for(n, self)}
            value = self.fit(**given, **{n: params[n] for n in self.fit.parameters})
            ports = {n: port for n, port in ports.items() if self.port_for(n, self)}
            ports[self.learned_port] = value
        params = {name: params[name] for name in self.signature.parameters}
        for name, value in params.items():
            if value is inspect.Parameter.empty:
                raise TypeError(f"{self.name}() needs the parameter '{name}'")
        arrays = [each for each in ports.values() if isinstance(each, xr.DataArray)]
        in_volume = self.takes_z(True) and any("z" in each.dims for each in arrays)
        picture = self.takes_z(False) and not in_volume
        for name in self.lengths if in_volume or picture else ():
            if np.shape(params[name]) == (3,) and not self.parameters[name].marked(SCALES):
                params[name] = Lengths(*params[name])
            else:
                params[name] = in_cells(params[name], 1, math.inf if picture else 1)
        result = self.function(**self._direct_inputs(ports, params, in_volume), **params)
        if self.kind == "reduce":
            return self.combined(iter([result]), params)
        if picture and isinstance(result, tuple):
            return type(result)(*map(first_plane, result))
        return first_plane(result) if picture else result

    def combined(self, partials: Iterator[xr.Dataset], params: Mapping[str, Any]) -> xr.Dataset:
        """Combine the partial results of a reduce into its value."""
        wanted = list(inspect.signature(self.combine).parameters)[1:]
        return self.combine(partials, **{name: params[name] for name in wanted if name in params})

    def _direct_inputs(
        self, ports: dict[str, Any], params: Mapping[str, Any], in_volume: bool
    ) -> dict[str, Any]:
        """Return the inputs of a direct call, with their halos, masks and `Window` added."""
        rasters = {n: p for n, p in ports.items() if isinstance(p, xr.DataArray) and "y" in p.dims}
        if not rasters:
            return ports
        if self.takes_z(False) and not in_volume:
            rasters = {n: with_z(each, each.data[..., None, :, :]) for n, each in rasters.items()}
        axes = ("z", "y", "x") if self.takes_z(in_volume) else ("y", "x")
        whole = box = whole_of(next(iter(rasters.values())).shape[-len(axes) :])
        for name, port in self.signature.ports.items():
            if port.supplied is VALIDITY and name not in ports:
                rasters[name] = xr.DataArray(np.ones(whole.shape, bool), dims=axes)
            elif port.supplied and name not in ports and not port.optional:
                rasters[name] = xr.DataArray(np.zeros(whole.shape, np.uint16), dims=axes)
        if evaluate_rule(self.crops, params) or self.refine:
            factor, halo = (
                rule_as_size(rule, params, in_volume) for rule in (self.coarsen, self.halo)
            )
            box = whole.aligned(*factor).grown(*halo)
        arguments = dict(ports)
        for name, raster in rasters.items():
            if box != whole:
                raster = rewrap(raster, mirrored(raster.data, whole, box, whole))
            dims = (self.signature.ports.get(name) or self.signature.any_port).dims  # type: ignore[union-attr]
            arguments[name] = as_samples(raster) if dims and "sample" in dims.names else raster
        if self.signature.window:
            arguments[self.signature.window] = Window(
                box, 1, whole, 1, 1 if in_volume else math.inf
            )
        return arguments

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.installed:
            return pkgutil.resolve_name, (self.address,)
        return super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"<flowtex {self.kind} {self.name}>"
