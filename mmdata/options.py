"""Decorators for functions that pass `**options` on, so that an option is declared only once.

An option is a keyword parameter, with a default, of the constructor that uses it. The "Args:" section of
that class documents it. Each layer above takes `**options: Any`, and names the constructor in
`passes_options_to`. A TypedDict would not do: it has no defaults, and type checkers would refuse the further
keywords that go to `datasets.load_dataset`.
"""

import functools
import inspect
import re
from collections.abc import Callable, Collection
from inspect import Parameter
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature. For a class it is that of `__init__`, which a `__new__` or metaclass may hide."""
    if isinstance(function, type) and inspect.isfunction(init := function.__init__):  # type: ignore[misc]
        whole = inspect.signature(init)
        return whole.replace(parameters=list(whole.parameters.values())[1:])
    try:
        return inspect.signature(function)
    except ValueError:  # Some builtins have none.
        return inspect.signature(lambda *arguments, **keywords: None)


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in signature_of(function).parameters.values())


def takes_keyword(function: Callable[..., Any], name: str) -> bool:
    return name in signature_of(function).parameters or takes_any_keyword(function)


def options_of(receiver: Callable[..., Any], without: Collection[str] = ()) -> dict[str, Parameter]:
    """Return the parameters that have a default, as keyword-only ones."""
    return {
        name: each.replace(kind=each.KEYWORD_ONLY)
        for name, each in signature_of(receiver).parameters.items()
        if each.default is not each.empty and each.kind is not each.POSITIONAL_ONLY and name not in without
    }


def pop_options(
    options: dict[str, Any], receiver: Callable[..., Any], without: Collection[str] = ()
) -> dict[str, Any]:
    """Remove the receiver's options from `options` and return them, with defaults for the missing ones."""
    return {name: options.pop(name, each.default) for name, each in options_of(receiver, without).items()}


def passes_options_to(
    *receivers: Callable[..., Any], without: Collection[str] = ()
) -> Callable[[Function], Function]:
    """List the receivers' options in a function's signature, where `help()` and the config check read them.

    The function itself is unchanged. A parameter of its own replaces an option of the same name.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, further_keywords = signature.parameters.values()
        for receiver in receivers:
            parameters += options_of(receiver, [*without, *(each.name for each in parameters)]).values()
        if any(map(takes_any_keyword, receivers)):
            parameters.append(further_keywords)
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return decorate


def also_by_position(*names: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Accept these keywords by position too, in torchtune's order, after the function's positional ones."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        signature = inspect.signature(function)
        others = dict(signature.parameters)
        order = [name for name, each in others.items() if each.kind is each.POSITIONAL_OR_KEYWORD] + [*names]
        positional = [others.pop(name).replace(kind=Parameter.POSITIONAL_OR_KEYWORD) for name in order]
        signature = signature.replace(parameters=[*positional, *others.values()])

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Result:
            try:
                signature.bind(*arguments, **keywords)
            except TypeError as error:
                raise TypeError(f"{function.__qualname__}() {error}") from None
            return function(**dict(zip(order, arguments, strict=False)), **keywords)

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def documents_options_of(*classes: type) -> Callable[[Function], Function]:
    """Append the "Args:" entries of these classes to a docstring that ends with its own "Args:" section."""

    def decorate(function: Function) -> Function:
        docstrings = "\n\n".join(inspect.getdoc(each) or "" for each in classes)
        entries = re.findall(r"^Args:((?:\n    .*)+)", docstrings, re.MULTILINE)
        function.__doc__ = (inspect.getdoc(function) or "") + "".join(entries)
        return function

    return decorate
