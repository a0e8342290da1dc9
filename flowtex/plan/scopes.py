"""Which fits are made once for all the frames of a stack, and which for each frame."""

from collections.abc import Iterable

from flowtex.graph.graph import Ref
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Step, dependencies


def shared_fits(plan: Plan) -> set[str]:
    """Return the names of the fits that all the frames of a stack share.

    Those are the fits to the image that do not describe a single frame, nor depend on one that
    does.
    """
    own = {step.name for step in _describing_a_frame(plan)}
    fits = (fit.step for fit in plan.fits.values() if fit.step.fit != "training")
    return {
        s.name for s in fits if own.isdisjoint(dependencies(plan.steps, s.outputs, plan.trained))
    }


def check_planes_can_join(plan: Plan) -> None:
    """Refuse a plan for volumes in which a node needs a value of its own for each plane."""
    for step in _describing_a_frame(plan) if plan.in_volume else ():
        if step.use and step.by_plane and _takes_window(step):
            joining = (each for each in plan.steps.values() if each.use and not each.by_plane)
            raise step.use.mistake(
                f"it describes one plane, but '{next(joining).slot.node}' joins the planes of a "
                "volume. Give --by-plane to keep them apart, or give this node ports that name z."
            )


def _describing_a_frame(plan: Plan) -> list[Step]:
    """Return the reduces that describe the places, the objects or the table of one frame."""
    steps, tables = plan.steps, [ref for ref in plan.outputs.values() if ref not in plan.specs]
    placed = (step for step in steps.values() if _takes_window(step) and not step.makes_value)
    counted = _made_from(plan, tables)
    looked_up = _made_from(plan, [ref for step in placed for ref in step.values.values()])
    return [
        step
        for step in (fit.step for fit in plan.fits.values() if fit.step.op == "reduce")
        if step.name in counted
        or (step.name in looked_up and _takes_window(step))
        or any(
            _numbers_objects(steps[name])
            for name in dependencies(steps, step.outputs, plan.trained)
        )
    ]


def _made_from(plan: Plan, values: Iterable[Ref]) -> set[str]:
    """Return the steps that make `values`, and the fits from whose values those are computed."""
    reading = (step.outputs[0] for step in plan.steps.values() if step.inputs)
    return dependencies(plan.steps, values, reading)


def _takes_window(step: Step) -> bool:
    return bool(step.node and step.node.signature.window)


def _numbers_objects(step: Step) -> bool:
    ports = step.node.signature.outputs.values() if step.node else ()
    return any(port.dims and port.dims.objects for port in ports)
