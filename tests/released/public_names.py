"""A program that prints, as JSON, the names that the ax of its interpreter promises to keep.

`offers` has a line for each thing that a user may rely on, and a later version may only add lines.
`demands` lists what a caller must give to each command, method or request, and it may only shrink.
"""

import importlib
import inspect
import json
import pkgutil
import typing

import click

import ax
from ax.cli import main
from ax.protocol import errors, requests

offers, demands = [], {}


def describe_command(command, path):
    offers.append(f"command {path}")
    demands[f"command {path}"] = []
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for parameter in command.params:
        # An argument is known by its place, since its name is only the function's.
        is_argument = parameter in arguments
        names = (
            [f"#{arguments.index(parameter)}"] if is_argument else parameter.opts + parameter.secondary_opts
        )
        info = parameter.to_info_dict()
        form = {key: info.get(key) for key in ("is_flag", "multiple", "nargs", "default")}
        for name in names:
            offers.append(f"command {path} {name} {form}")
            offers.extend(f"command {path} {name}={choice}" for choice in info["type"].get("choices", ()))
        if parameter.required:
            demands[f"command {path}"].append(names[0])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            describe_command(command.get_command(context, name), f"{path} {name}")


def describe_signature(function, title):
    offers.append(title)
    demands[title] = []
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        where = f"#{place}" if one.kind is one.POSITIONAL_OR_KEYWORD else one.kind.description
        offers.append(f"{title} {one.name} {where}")
        if one.default is not one.empty:
            offers.append(f"{title} {one.name}={one.default!r}")
        elif one.kind is not one.VAR_KEYWORD:
            demands[title].append(one.name)
        elif keywords := typing.get_args(typing.get_type_hints(function)[one.name]):
            offers.extend(f"{title} {name} keyword-only" for name in keywords[0].__annotations__)


def describe_python():
    for name in ax.__all__:
        kind = getattr(ax, name)
        offers.append(f"python {name}")
        if typing.is_typeddict(kind):
            offers.extend(f"python {name}[{key}]" for key in kind.__annotations__)
            continue
        for member, function in inspect.getmembers(kind, inspect.isfunction):
            if member in ("__init__", "__enter__") or not member.startswith("_"):
                describe_signature(function, f"python {name}.{member}")
    offers.extend(f"python AxError.{name}" for name in dir(ax.AxError("usage", "")) if name[0] != "_")


def describe_requests():
    """A request travels as an array under its class's name, so its module is free to change."""
    found = pkgutil.walk_packages(requests.__path__, f"{requests.__name__}.")
    for module in (requests, *(importlib.import_module(one.name) for one in found)):
        for name, kind in inspect.getmembers(module, inspect.isclass):
            if issubclass(kind, tuple) and kind.__module__ == module.__name__:
                describe_signature(kind, f"request {name}")


if __name__ == "__main__":
    [root] = [one for one in vars(main).values() if isinstance(one, click.Group)]
    describe_command(root, "ax")
    describe_python()
    describe_requests()
    for code in errors.CATALOGUE:
        error = ax.AxError(code, "")
        offers.append(f"error {code} retry={error.retry} status={error.exit_status}")
    print(json.dumps({"offers": offers, "demands": demands}))
