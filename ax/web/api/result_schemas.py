"""Describes the result types in JSON Schema. Before Python 3.12, pydantic refuses their `TypedDict`."""

import types
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

Schema = dict[str, Any]

REFERENCE = "#/components/schemas/{model}"
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", types.NoneType: "null"}


def describe(kind: Any, named: dict[str, Schema]) -> Schema:
    """Return the schema of a type, and add to `named` each one that it refers to."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return {}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (Union, types.UnionType):
        return {"anyOf": [describe(one, named) for one in arguments]}
    if origin is list:
        return {"type": "array", "items": describe(arguments[0], named)}
    if is_typeddict(origin or kind):
        name = "".join(one.__name__ for one in (*arguments, origin or kind))
        named[name] = _object(origin or kind, arguments, named)
        return {"$ref": REFERENCE.format(model=name)}
    return {"type": _SCALARS[kind]}


def _object(kind: Any, arguments: tuple[Any, ...], named: dict[str, Schema]) -> Schema:
    properties = {
        name: describe(field[arguments] if getattr(field, "__parameters__", ()) else field, named)
        for name, field in get_type_hints(kind).items()
    }
    required = [name for name in properties if name in kind.__required_keys__]
    return {"type": "object", "properties": properties, "required": required}
