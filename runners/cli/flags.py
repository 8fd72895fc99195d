"""Gives a command flags that are made from an options class, not written out as its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable

Command = Callable[..., None]


def with_flags(flags: Iterable[inspect.Parameter]) -> Callable[[Command], Command]:
    """Add keyword-only `flags` to a command's signature. They arrive in its `**` argument."""

    def add(command: Command) -> Command:
        own = list(inspect.signature(command, eval_str=True).parameters.values())[:-1]
        first = [parameter for parameter in own if parameter.kind is not parameter.KEYWORD_ONLY]
        parameters = [*first, *flags, *own[len(first) :]]
        command.__dict__["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return add
