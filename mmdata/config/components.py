"""`_component_`: a config names a callable, and its sibling keys are the arguments."""

import difflib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from mmdata.config import parameters
from mmdata.config.component_names import resolve
from mmdata.config.value_types import COMPONENT as COMPONENT
from mmdata.config.value_types import check_value
from mmdata.datasets.sft import SFTDataset
from mmdata.errors import DataError, suggest

_DATASET_SECTIONS = ("dataset", "eval_dataset")


def instantiate(node: Any, *args: Any) -> Any:
    """Call each component in a config value, the innermost first. `args` go to the outermost."""
    if isinstance(node, list):
        return [instantiate(item) for item in node]
    if not isinstance(node, dict):
        return node
    arguments = {key: instantiate(value) for key, value in _arguments(node).items()}
    if COMPONENT not in node:
        return arguments
    _check_call(node, args, "the config")
    return resolve(node[COMPONENT])(*args, **arguments)


def check_components(node: Any, where: str, *, beside: Collection[str] = ()) -> None:
    """Refuse an unknown component, key or type at any depth, without calling anything.

    `beside` names the keys of the outermost section that are not its component's, for the nearest match.
    """
    sections = list(_sections(node, where))
    for place, section in sections:
        _refuse_misspelt_marker(section, place)
    for place, section in sections:
        if COMPONENT in section:
            others = dict.fromkeys(beside if place == where else (), Any)
            check_arguments(resolve(section[COMPONENT]), _arguments(section), place, others)


def check_complete(node: Any, where: str, *args: Any) -> None:
    """Refuse a component that lacks an argument. `args` stand for those that the outermost will be given."""
    for place, section in _sections(node, where):
        if COMPONENT in section:
            _check_call(section, args if place == where else (), place)


def check_arguments(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    where: str,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Refuse an unknown argument or a wrong type. `annotations` replace those of the function."""
    known = parameters.keywords(function) | dict(annotations or {})
    is_open = parameters.takes_any_keyword(function)
    if is_open and arguments.keys() - known:
        known |= {
            name: kind for name, kind in _further_keywords(function, where).items() if name not in known
        }
    # What a user's `**options` take is unknown, so only a key that is nearly a known one is refused.
    lenient = is_open and not parameters.is_ours(function)
    check_keys([key for key in arguments if not lenient or _is_near(key, known, 0.85)], known, where)
    for name, value in arguments.items():
        check_value(value, known.get(name, Any), f"{where}.{name}")


def check_keys(names: Collection[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            key = f"{where}.{name}" if where else name
            raise DataError(f"unknown config key {key!r}. {suggest(name, known)}")


def _further_keywords(function: Callable[..., Any], where: str) -> dict[str, Any]:
    further = parameters.handed_on(function)
    if where in _DATASET_SECTIONS and not parameters.is_ours(function):
        # A user's builder most likely hands them to one of ours, but may give them other types.
        further = dict.fromkeys(parameters.handed_on(SFTDataset), Any) | further
    if "split" in further:
        further |= {name: kind for name, kind in parameters.loader_keywords().items() if name not in further}
    return further


def _is_near(name: object, known: Collection[str], cutoff: float) -> bool:
    folded = str(name).casefold()
    # Two swapped letters cost a short name more than the cutoff allows.
    swaps = (folded[:at] + folded[at : at + 2][::-1] + folded[at + 2 :] for at in range(len(folded)))
    is_swapped = any(swap in known for swap in swaps)
    return is_swapped or bool(difflib.get_close_matches(folded, known, n=1, cutoff=cutoff))


def _refuse_misspelt_marker(section: Mapping[Any, Any], where: str) -> None:
    """Such a section would be handed on as a plain dict. Without an underscore, the key may name a column."""
    for key in map(str, section):
        is_marked = key != COMPONENT and key != key.strip("_")
        if is_marked and (key == "_target_" or _is_near(key, [COMPONENT], 0.8)):
            raise DataError(f"unknown config key {f'{where}.{key}'!r}. Did you mean {COMPONENT!r}?")


def _check_call(node: Mapping[str, Any], args: tuple[Any, ...], where: str) -> None:
    try:
        parameters.signature(resolve(node[COMPONENT])).bind(*args, **_arguments(node))
    except TypeError as error:
        raise DataError(f"the arguments in {where} do not fit {node[COMPONENT]}: {error}") from None


def _arguments(node: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key != COMPONENT}


def _sections(node: Any, where: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(node, dict):
        yield where, node
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield from _sections(child, f"{where}.{key}")
