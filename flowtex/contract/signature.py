"""Read a node's ports and parameters from its function's signature."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, get_args, get_type_hints

from pydantic import ConfigDict, TypeAdapter

from flowtex.contract.context import Context
from flowtex.contract.ports import (
    GROUPING,
    INTENSITIES,
    TABLE,
    VALIDITY,
    Dims,
    Mark,
    RequiredToRun,
    Value,
)
from flowtex.contract.window import Window
from flowtex.errors import FlowtexError

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Port:
    """A port is an input or output of a node. It carries a raster or, without `dims`, a value."""

    name: str
    dims: Dims | None
    optional: bool = False
    supplied: Mark | None = None
    """`VALIDITY` or `GROUPING`, if the engine wires this port and the graph does not."""
    table: bool = False
    intensities: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {self.dims or ('table' if self.table else 'value')}"


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    annotation: Any
    default: Any

    @property
    def adapter(self) -> TypeAdapter[Any]:
        return _adapter(self)

    def marked(self, mark: Mark) -> bool:
        return mark in self._marks

    @property
    def required_to_run(self) -> RequiredToRun | None:
        return next((mark for mark in self._marks if isinstance(mark, RequiredToRun)), None)

    @cached_property
    def _marks(self) -> list[Mark]:
        return [part for part in _parts(self.annotation) if isinstance(part, Mark)]


@dataclass(frozen=True)
class Signature:
    ports: dict[str, Port]
    any_port: Port | None
    """The type of `**ports`, for a node that takes any number of named inputs."""
    parameters: dict[str, Parameter]
    outputs: dict[str, Port]
    window: str | None
    """The name of the argument of type `Window`, if there is one."""
    context: str | None = None


@cache
def _adapter(parameter: Parameter) -> TypeAdapter[Any]:
    return TypeAdapter(parameter.annotation, config=ConfigDict(allow_inf_nan=False))


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _port(function: Callable[..., Any], name: str, annotation: Any, optional: bool = False) -> Port:
    parts = list(_parts(annotation))
    dims = next((part for part in parts if isinstance(part, Dims)), None)
    if dims is None and not any(part is Value for part in parts):
        raise FlowtexError(
            f"node '{function.__name__}': '{name}' needs a port type such as Planes, Labels or "
            "Value. Parameters go after a `*` in the signature."
        )
    supplied = next((part for part in parts if part is VALIDITY or part is GROUPING), None)
    table, intensities = (any(part is mark for part in parts) for mark in (TABLE, INTENSITIES))
    return Port(name, dims, optional, supplied, table, intensities)


def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Return the keyword-only arguments, except those of type `Window` or `Context`."""
    hints = get_type_hints(function, include_extras=True)
    return {
        name: Parameter(name, hints.get(name, Any), argument.default)
        for name, argument in inspect.signature(function).parameters.items()
        if argument.kind is argument.KEYWORD_ONLY and hints.get(name) not in (Window, Context)
    }


def signature_of(function: Callable[..., Any]) -> Signature:
    """Read a function's signature. Positional arguments are ports, keyword-only ones parameters."""
    hints = get_type_hints(function, include_extras=True)
    ports, any_port = {}, None
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind is argument.VAR_KEYWORD:
            any_port = _port(function, name, hints.get(name))
        elif argument.kind is not argument.KEYWORD_ONLY:
            ports[name] = _port(function, name, hints.get(name), argument.default is None)
    returned = hints.get("return")
    if isinstance(returned, type) and issubclass(returned, tuple):
        fields = get_type_hints(returned, include_extras=True)
        outputs = {name: _port(function, name, hint) for name, hint in fields.items()}
    else:
        outputs = {"out": replace(_port(function, "the result", returned), name="out")}
    window = next((name for name, hint in hints.items() if hint is Window), None)
    context = next((name for name, hint in hints.items() if hint is Context), None)
    if context and inspect.signature(function).parameters[context].default is REQUIRED:
        raise FlowtexError(f"node '{function.__name__}': write `{context}: Context = Context()`")
    return Signature(ports, any_port, parameters_of(function), outputs, window, context)
