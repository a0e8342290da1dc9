"""Turn ordinary functions into registered nodes, with `@node`, `@learner` and the like."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, overload

import xarray as xr

from flowtex.contract import registry
from flowtex.contract.node import IN_VOLUME, Node, NodeKind, Rule, rule_arguments
from flowtex.contract.ports import Dims
from flowtex.contract.signature import Port, Signature, parameters_of, signature_of
from flowtex.errors import FlowtexError, suggest

_Function = Callable[..., Any]
Decorator = Callable[[_Function], Node]
_RULES_WITH_VALUES = ("sizes", "unused")
"""The rules that may take a `Value` port as well as parameters."""
_RULES_BY_AXIS = ("halo", "coarsen", "align", "window", "least_window", "overlap")
_OTHER_RULES = ("crops", "grid", "samples", "by_plane", "scratch")


def _register(function: _Function, kind: NodeKind, signature: Signature, **options: Any) -> Node:
    made = Node(function, kind, signature, **options)
    for option in (*_RULES_BY_AXIS, *_RULES_WITH_VALUES, *_OTHER_RULES):
        rule = getattr(made, option)
        if isinstance(rule, str):
            raise FlowtexError(
                f"node '{made.name}': to follow a parameter, write `{option}=lambda {rule}: {rule}`"
            )
        known = [*signature.parameters, *(made.value_ports if option in _RULES_WITH_VALUES else ())]
        known += [IN_VOLUME] * (option in (*_RULES_BY_AXIS, "unused"))
        for name in rule_arguments(rule):
            if name not in known:
                raise FlowtexError(
                    f"node '{made.name}': `{option}` asks for '{name}', which is not one of its "
                    f"parameters. {suggest(name, known)}"
                )
    for name in made.preview.keys() - signature.parameters.keys():
        raise FlowtexError(
            f"node '{made.name}': `preview` limits '{name}', which is not one of its "
            f"parameters. {suggest(name, signature.parameters)}"
        )
    wanted = list(inspect.signature(made.combine).parameters)[1:]
    if unknown := set(wanted) - {*signature.parameters, signature.context}:
        raise FlowtexError(
            f"node '{made.name}': `combine` takes one iterator of all the partials, and then only "
            f"the node's own parameters, of which '{min(unknown)}' is not one"
        )
    if not made.window and (made.overlap or made.least_window):
        raise FlowtexError(f"node '{made.name}': `overlap` and `least_window` need a `window`")
    if made.window and (kind != "map" or made.blockwise or made.refine):
        raise FlowtexError(
            f"node '{made.name}': a node with a `window` returns rasters, and takes neither "
            "`blockwise` nor `refine`"
        )
    if made.fit and not made.learned_port:
        raise FlowtexError(f"node '{made.name}' has `fit` but no Value port to take what it learns")
    registry.register(made)
    return made


@overload
def node(function: _Function, /) -> Node: ...
@overload
def node(
    *,
    halo: Rule[float | tuple[float, ...]] = ...,
    crops: Rule[bool] = ...,
    coarsen: Rule[int] = ...,
    refine: bool = ...,
    grid: Rule[int | None] = ...,
    align: Rule[int | tuple[int, ...]] = ...,
    sizes: Rule[Mapping[str, Any]] = ...,
    blockwise: bool = ...,
    window: Rule[int | tuple[int, ...]] = ...,
    overlap: Rule[int | tuple[int, ...]] = ...,
    least_window: Rule[int | tuple[int, ...]] = ...,
    by_plane: Rule[bool] = ...,
    unused: Rule[Collection[str]] = ...,
    scratch: Rule[float] = ...,
    cost: float = ...,
    extra: str = ...,
    preview: Mapping[str, float] = ...,
    fit: _Function | None = ...,
    retired: tuple[str, ...] = ...,
    migrate: _Function = ...,
) -> Decorator: ...
def node(function: _Function | None = None, /, **options: Any) -> Node | Decorator:
    """Register a function that computes rasters from rasters, or a value from values.

    Positional arguments are ports and keyword-only ones are parameters; `**ports` takes any
    number of named inputs. Return a NamedTuple for several outputs. Inputs are read-only and may
    be strided views. A name that starts with `_` is not registered.

    An option whose type is a `Rule` is a constant, or a function that takes any of the node's
    parameters by name. For a node that names `z`, the rules `halo`, `coarsen`, `align`, `window`
    and `overlap` are evaluated once for each axis, with the lengths along that axis. They may also
    give `(z, y, x)` themselves, and may take the flag `in_volume`.

    Parameters
    ----------
    function
        The function, if the decorator is used without options.
    halo
        How far an output cell looks, in cells. The engine adds that margin, mirrored beyond the
        image's edge, and trims it off the result.
    crops
        The function trims the halo itself: its result is smaller by `halo` on every side.
    coarsen
        The result is on a grid this many times coarser. The input, less its halo, is a whole
        multiple of it.
    refine
        The result is at the image's resolution, `window.step` times finer than the inputs, which
        stay on their own grid. The function trims the halo itself.
    grid
        The step, in image pixels, that the engine resamples the inputs to; only this rule sees
        lengths in image pixels. By default it is the finest step among the inputs, or 1 for a node
        with a halo and no `Pixels` parameter.
    align
        Its windows start and end on multiples of this many cells, counted from the image's origin,
        as a network with patches or strides needs. The halo is rounded up to match.
    sizes
        The size, or the coordinate, of each dim that its results have ahead of y and x. Planning
        then never runs the function. The rule may also take a `Value` port by name.
    blockwise
        The function is called on exactly the fixed blocks that a reduce sees. With `align`, a
        block at the image's edge is mirrored out to a whole multiple.
    window
        The function is called only on windows of this many cells a side, or `(y, x)`, which are
        anchored at the image's origin. The last of a row is moved back into the image, and an image
        that is smaller is mirrored out. Each window is computed once. A `halo` lies within the
        window, and is discarded wherever another window follows.
    overlap
        The cells that neighbouring windows share, apart from their halos. Across them numbers are
        blended, `Objects` are stitched into one id each, and other labels change over halfway.
    least_window
        The function also takes smaller windows, down to this size. The last ones then end at the
        image's edge, or at the next multiple of `align`.
    by_plane
        Although its ports name `z?`, the function gets the planes of a volume one at a time.
    unused
        The ports that these parameters switch off. What feeds only them is never computed. The rule
        may also take a `Value` port by name, and then holds once a trained model has that value,
        or all along if it gives that a default. It may take the flag `in_volume` too.
    scratch
        The function's working memory, as a multiple of its result's size or, if that is larger,
        its inputs'.
    cost
        The time that it takes for one plane of its inputs or results, whichever are larger, as a
        multiple of the time to copy that plane. Above 10, storing a result is cheaper than
        computing it again. The default is 12.
    extra
        The extra of its package that running it needs, which `flowtex check` tells of a model.
    preview
        Upper limits for some parameters, which hold while a user paints. Together with `unused`,
        they can switch off what is slow to fit. A node with a `fit` uses the limits of that `fit`.
    fit
        A learner or reduce (a plain function counts as a learner) whose value feeds the last
        `Value` port. It shares ports and parameters with the node by name.
    retired
        The parameters that the node once had. Stored graphs and models that set them still open.
    migrate
        A function that upgrades the value that an older model stored. It gets that value and the
        stored parameters, and returns the value that the node takes today.
    """

    def decorate(function: _Function) -> Node:
        signature = signature_of(function)
        fit = options.get("fit")
        if fit is not None and not isinstance(fit, Node):
            fit = Node(fit, "learner", signature_of(fit))
        rasters = any(port.dims for port in signature.outputs.values())
        return _register(
            function, "map" if rasters else "value", signature, **options | {"fit": fit}
        )

    return decorate(function) if function else decorate


@overload
def learner(function: _Function, /) -> Node: ...
@overload
def learner(
    *,
    samples: Rule[int | None] = ...,
    grid: Rule[int | None] = ...,
    anywhere: bool = ...,
    unlabelled: int = ...,
    trial: Mapping[str, Any] = ...,
    preview: Mapping[str, float] = ...,
    steady: bool = ...,
) -> Decorator: ...
def learner(function: _Function | None = None, /, **options: Any) -> Node | Decorator:
    """Register a function that turns a random sample of pixels into a value.

    Its image ports are `Samples`. They come in random order, so the first `n` are a fair sample
    too.

    Parameters
    ----------
    function
        The function, if the decorator is used without options.
    samples
        How many pixels it wants. The default is 20,000 of an image, or 2,000 of each class in
        training, where the classes take turns.
    grid
        The step, in image pixels, to which finer inputs are first averaged.
    anywhere
        Whether training samples the whole images, labelled or not. The learner then gets no labels.
    unlabelled
        The most pixels of label 0, from around the labelled ones, that are added at the end.
    trial
        Parameters, such as a single iteration, for the small fit that only finds the value's dims.
    preview
        Upper limits for some parameters, which hold while a user paints and waits for the fit.
    steady
        Whether its value changes so little with one more stroke that a preview need not fit it
        again after every stroke.
    """

    def decorate(function: _Function) -> Node:
        return _register(function, "learner", signature_of(function), **options)

    return decorate(function) if function else decorate


@overload
def reduce(function: _Function, /) -> Node: ...
@overload
def reduce(
    *,
    combine: Callable[..., xr.Dataset] = ...,
    grid: Rule[int | None] = ...,
    by_plane: Rule[bool] = ...,
    keeps: float = ...,
    near_labels: int = ...,
    trial: Mapping[str, Any] = ...,
    retired: tuple[str, ...] = ...,
) -> Decorator: ...
def reduce(function: _Function | None = None, /, **options: Any) -> Node | Decorator:
    """Register a function that turns each block of the image into a small partial result.

    With `Samples` ports it gets the block's valid pixels, and with image ports the block itself.
    Blocks with no valid pixel are skipped.

    Parameters
    ----------
    function
        The function, if the decorator is used without options.
    combine
        A function from an iterator over the partial results, row by row, to the value. It may take
        the reduce's parameters by name. By default the partial results are added.
    grid
        The step, in image pixels, to which the inputs are resampled.
    by_plane
        Whether it gets the planes of a volume one at a time, although its ports name `z?`.
    keeps
        Set this if `combine` holds all the partial results at once. It is the memory that `combine`
        takes, as a multiple of their size, and lets a run stop before it passes `--memory`. A
        partial result can claim further bytes in its attribute `keeps`.
    near_labels
        In training, it gets only blocks that hold labels: about this many pixels, in random order,
        with every class among them. The partial results may take 100 MB, and `combine` 300 MB
        including them.
    trial
        Parameters for the small fit that only finds the value's dims.
    retired
        The parameters that it once had. Stored graphs and models that set them still open.
    """

    def decorate(function: _Function) -> Node:
        return _register(function, "reduce", signature_of(function), **options)

    return decorate(function) if function else decorate


@overload
def augment(function: _Function, /) -> Node: ...
@overload
def augment(*, preview: Mapping[str, float] = ...) -> Decorator: ...
def augment(function: _Function | None = None, /, **options: Any) -> Node | Decorator:
    """Register a function that makes further training images from a list of `Example`s.

    In a graph it passes its input on unchanged. In training it gets crops of the training images,
    and the examples that it yields join those images.

    Parameters
    ----------
    function
        The function, if the decorator is used without options.
    preview
        Upper limits for some parameters, which hold while a user paints and waits for the fit.
    """
    image = Dims("channel", "y", "x")
    ports, outputs = {"image": Port("image", image)}, {"out": Port("out", image)}

    def decorate(function: _Function) -> Node:
        signature = Signature(ports, None, parameters_of(function), outputs, None)
        return _register(function, "augment", signature, **options)

    return decorate(function) if function else decorate
