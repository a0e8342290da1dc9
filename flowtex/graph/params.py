"""Substitute `$name` in parameters and validate them, `per_scale` and `times_scale` included."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUserError, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from flowtex.contract.ports import SCALES
from flowtex.contract.signature import Parameter
from flowtex.errors import FlowtexError, suggest
from flowtex.graph.syntax import MAX_ITEMS

MAX_SCALES = 32
_NOT_DATA = "is of a type that a graph cannot hold. Use numbers, text, lists or mappings."


@dataclass(frozen=True)
class Setting:
    """A setting is a parameter's value as it was written, with the place where it was written."""

    value: Any
    where: str


@dataclass(frozen=True)
class PerScale:
    values: tuple[Any, ...]


@dataclass(frozen=True)
class TimesScale:
    factor: float


def default_of(parameter: Parameter, where: str) -> Setting:
    try:
        return Setting(to_jsonable_python(parameter.default), where)
    except PydanticSerializationError:
        raise FlowtexError(f"{where}: {parameter.name} {_NOT_DATA}") from None


def substitute(setting: Setting, scope: Mapping[str, Setting]) -> Setting:
    """Replace every `$name` in a setting by the value of that parameter.

    If the setting is only a name, errors then point to where the parameter was given.
    """
    count = 0

    def named(value: Any) -> Setting | None:
        if not (isinstance(value, str) and value.startswith("$")):
            return None
        if value[1:] not in scope:
            known = [f"${name}" for name in scope]
            raise FlowtexError(f"{setting.where}: no parameter {value}. {suggest(value, known)}")
        return scope[value[1:]]

    def replaced(value: Any, follow: bool = True) -> Any:
        nonlocal count
        if (count := count + 1) > MAX_ITEMS:
            raise FlowtexError(f"{setting.where}: a value of more than {MAX_ITEMS:,} items")
        if isinstance(value, dict):
            return {key: replaced(item, follow) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [replaced(item, follow) for item in value]
        found = named(value) if follow else None
        return replaced(found.value, follow=False) if found else value

    return Setting(replaced(setting.value), (named(setting.value) or setting).where)


def validate_setting(parameter: Parameter, setting: Setting, owner: str) -> Any:
    """Return the value that the node gets, or a `PerScale` or `TimesScale` for the planner."""
    value, where = setting.value, f"{setting.where}: {owner}"
    form = _form(value)
    if form == "times_scale":
        if type(value[form]) not in (int, float) or parameter.marked(SCALES):
            raise FlowtexError(f"{where}: times_scale takes one number, and not for the scales")
        return TimesScale(float(value[form]))
    if form == "per_scale":
        values = value[form]
        if not isinstance(values, list) or not 1 <= len(values) <= MAX_SCALES:
            raise FlowtexError(f"{where}: per_scale takes a list of 1 to {MAX_SCALES} values")
        if not parameter.marked(SCALES):
            return PerScale(tuple(validate_value(parameter, each, where) for each in values))
        value = values
    if parameter.marked(SCALES) and isinstance(value, int | float):
        value = [value]
    if parameter.marked(SCALES) and isinstance(value, list) and len(value) > MAX_SCALES:
        raise FlowtexError(f"{where}: at most {MAX_SCALES} scales")
    return validate_value(parameter, value, where)


def validate_value(parameter: Parameter, value: Any, where: str) -> Any:
    """Convert one value to the parameter's type, or raise an error that says where it was set."""
    try:
        result = parameter.adapter.validate_python(value)
    except PydanticUserError:
        raise FlowtexError(f"{where}: {parameter.name} {_NOT_DATA}") from None
    except ValidationError as error:
        cause = (
            error.errors()[0]["msg"]
            .replace("Input should", "it should")
            .replace("Value error,", "it")
        )
        if (form := _form(value)) and "scale" in form:
            cause += ". " + suggest(form, ["per_scale", "times_scale"])
    else:
        if isinstance(value, bool) and not isinstance(result, bool):
            cause = "it should be a number"
        else:
            return result
    raise FlowtexError(f"{where}: {parameter.name} cannot be {value!r}: {cause}")


def _form(value: Any) -> str | None:
    """Return the key of a mapping that has only one."""
    return str(*value) if isinstance(value, dict) and len(value) == 1 else None
