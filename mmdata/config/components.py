"""`_component_`: a config names a callable, and its sibling keys are the arguments."""

import difflib
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from mmdata.config.component_names import refuse_unknown_export, resolve
from mmdata.config.parameters import keywords, loader_keywords
from mmdata.config.value_types import COMPONENT as COMPONENT
from mmdata.config.value_types import arguments_of, check_value, yaml_type
from mmdata.errors import DataError, suggest
from mmdata.options import options_of, signature_of, takes_any_keyword

_DATASET_SECTION = re.compile(r"(eval_)?dataset(\.\d+)?")


def instantiate(node: Any, *args: Any) -> Any:
    """Call each component in a config value, the innermost first. `args` go to the outermost."""
    if isinstance(node, list):
        return [instantiate(item) for item in node]
    if not isinstance(node, dict):
        return node
    arguments = {key: instantiate(value) for key, value in arguments_of(node).items()}
    if COMPONENT not in node:
        return arguments
    _check_binding(node, args, "the config")
    return resolve(node[COMPONENT])(*args, **arguments)


def check_names(node: Any, where: str) -> None:
    """Refuse a misspelt `_component_` key, or a name that mmdata lacks, without importing any component."""
    for place, section in nested_sections(node, where):
        _refuse_misspelt_component_key(section, place)
        refuse_unknown_export(section.get(COMPONENT))


def check_components(node: Any, where: str, *, beside: Collection[str] = ()) -> None:
    """Refuse an unknown component, key or type at any depth, without calling anything.

    `beside` names the keys of the outermost section that are not its component's, for the nearest match.
    """
    check_names(node, where)
    for place, section in nested_sections(node, where):
        if COMPONENT in section:
            others = dict.fromkeys(beside if place == where else (), Any)
            check_arguments(resolve(section[COMPONENT]), arguments_of(section), place, others)


def check_complete(node: Any, where: str, *args: Any) -> None:
    """Refuse a component that lacks an argument. `args` stand for those that the outermost will be given."""
    for place, section in nested_sections(node, where):
        if COMPONENT in section:
            _check_binding(section, args if place == where else (), place)


def check_arguments(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    where: str,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Refuse an unknown argument or a wrong type. `annotations` replace those of the function."""
    known = keywords(function) | dict(annotations or {})
    unknown = [key for key in arguments if key not in known]
    if not unknown or not takes_any_keyword(function):
        check_keys(unknown, known, where)
    elif str(getattr(function, "__module__", "")).startswith("mmdata."):
        # Whatever takes a `split` opens a source, and passes further keywords to `datasets`.
        check_keys(unknown, known | loader_keywords() if "split" in known else known, where)
    else:
        _check_user_options({key: arguments[key] for key in unknown}, known, where)
    for name, value in arguments.items():
        check_value(value, yaml_type(known.get(name, Any)), f"{where}.{name}")


def check_keys(names: Collection[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            key = f"{where}.{name}" if where else name
            raise DataError(f"unknown config key {key!r}. {suggest(name, known)}")


def _check_user_options(options: dict[str, Any], known: dict[str, Any], where: str) -> None:
    """Refuse only the names that are nearly a known one, since a user's `**options` may take anything."""
    from mmdata.builders.chat import chat_dataset
    from mmdata.builders.text import text_completion_dataset
    from mmdata.datasets.sft import SFTDataset

    builder_keys = keywords(chat_dataset) | keywords(text_completion_dataset)
    if is_dataset := _DATASET_SECTION.fullmatch(where):
        # A user's builder most likely passes them to a dataset of ours.
        known = known | dict.fromkeys(["source", *options_of(SFTDataset)]) | loader_keywords()
        for name in [name for name in options if name in builder_keys]:
            try:
                check_value(options[name], yaml_type(builder_keys[name]), f"{where}.{name}")
            except DataError as error:
                # Another type may suit the user's own code, but this text would be trained on.
                if options[name] == "None":
                    raise
                warnings.warn(f"if it is passed on to mmdata, {error}", stacklevel=1)
    for name in [name for name in options if name not in known and name not in builder_keys]:
        if is_near_miss(name, known, 0.85):
            check_keys([name], known, where)
        elif is_dataset and is_near_miss(name, builder_keys, 0.85):
            # It need not call one of our builders, so this may be no mistake.
            warnings.warn(f"{where}.{name} may be misspelt. {suggest(name, builder_keys)}", stacklevel=1)


def is_near_miss(name: object, known: Collection[str], cutoff: float) -> bool:
    folded = str(name).casefold()
    # Two swapped letters cost a short name more than the cutoff allows.
    swaps = (folded[:at] + folded[at : at + 2][::-1] + folded[at + 2 :] for at in range(len(folded)))
    is_swapped = any(swap in known for swap in swaps)
    return is_swapped or bool(difflib.get_close_matches(folded, known, n=1, cutoff=cutoff))


def _refuse_misspelt_component_key(section: Mapping[Any, Any], where: str) -> None:
    """Refuse a misspelt `_component_`, whose section would otherwise be passed on as a plain dict."""
    for key in map(str, section):
        # A key without an underscore at either end may name a column.
        is_marked = key != COMPONENT and key != key.strip("_")
        if is_marked and (key == "_target_" or is_near_miss(key, [COMPONENT], 0.8)):
            raise DataError(f"unknown config key {f'{where}.{key}'!r}. Did you mean {COMPONENT!r}?")


def _check_binding(node: Mapping[str, Any], args: tuple[Any, ...], where: str) -> None:
    try:
        signature_of(resolve(node[COMPONENT])).bind(*args, **arguments_of(node))
    except TypeError as error:
        raise DataError(f"the arguments in {where} do not fit {node[COMPONENT]}: {error}") from None


def nested_sections(node: Any, where: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(node, dict):
        yield where, node
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield from nested_sections(child, f"{where}.{key}")
