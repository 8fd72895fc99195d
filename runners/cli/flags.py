"""Gives a command flags that are made from an options class, not written out as its arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import Field
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

Command = Callable[..., None]


def flag_for(option: Field[Any], kind: Any, default: Any, *names: str, shown: bool) -> Parameter:
    """Make an option's flag, with the help that its field holds. `shown` puts the default there."""
    about = option.metadata
    info = typer.Option(*names, help=about["help"], metavar=about["metavar"], show_default=shown)
    annotation: Any = Annotated[kind, info]
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def with_flags(flags: Iterable[Parameter]) -> Callable[[Command], Command]:
    """Add keyword-only `flags` to a command's signature. They arrive in its `**` argument."""

    def add(command: Command) -> Command:
        own = list(signature(command, eval_str=True).parameters.values())[:-1]
        first = [parameter for parameter in own if parameter.kind is not parameter.KEYWORD_ONLY]
        parameters = [*first, *flags, *own[len(first) :]]
        command.__dict__["__signature__"] = Signature(parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return add
