"""Keeping credentials out of what is saved or shown, since runs, reports and logs get shared."""

import re
from typing import Any

from mmdata.io.url_paths import is_http, url_name

SECRET_KEYS = ("storage_options", "token", "hub_token", "use_auth_token")
# It stands for a query, so that what is left cannot pass for the URL of something else.
HIDDEN_QUERY = "?<hidden>"

# Their keys are the names of a mesh's fields or of a row's columns, and one may be called "token".
_OF_USERS_NAMES = ("mesh_transform", "mesh_globals", "column_map")
_WHOLE_URL = re.compile(r"\s*(\w+::)*[A-Za-z][\w+.-]*://\S*\s*")
_URL_IN_TEXT = re.compile(r"""\b[A-Za-z][\w+.-]*://(?:(?!::[\w+.-]+://)[^\s'"])*""")
# Before the @ of Azure's URLs stands a container, and no login.
_AZURE_CONTAINER = re.compile(r"(?:abfs|wasb)s?://[\w$-]+@")
_HARMLESS_PARAMETER = re.compile(r"(raw|dl|download)=\w{1,5}|\w+=\{[^{}]*\}")


def without_secrets(node: Any, *, keeps_keys: bool = False) -> Any:
    """Copy config values without tokens, storage options, and the logins and queries of URLs."""
    if isinstance(node, dict):
        return {
            key: without_secrets(value, keeps_keys=keeps_keys or key in _OF_USERS_NAMES)
            for key, value in node.items()
            if keeps_keys or key not in SECRET_KEYS
        }
    if isinstance(node, list | tuple):
        return [without_secrets(item, keeps_keys=keeps_keys) for item in node]
    # A URL in a prompt is text that the model was trained on.
    return hide_in_urls(node) if isinstance(node, str) and _WHOLE_URL.fullmatch(node) else node


def hide_in_urls(text: str) -> str:
    """Remove the login of each URL in the text, and hide any query that might be a signature."""
    return _URL_IN_TEXT.sub(lambda found: _hide_in_url(found[0]), text)


def _hide_in_url(url: str) -> str:
    name, (_, mark, query) = url_name(url), url.partition("?")
    if container := _AZURE_CONTAINER.match(url):
        name = container[0] + name.partition("://")[2]
    is_wildcard = not is_http(url) and not {"=", "@"} & set(query)
    if not query or is_wildcard or all(map(_HARMLESS_PARAMETER.fullmatch, query.split("&"))):
        return name + mark + query
    return name + HIDDEN_QUERY


def shown_override(override: str) -> str:
    """Return an override as a message may quote it."""
    key, equals, value = override.partition("=")
    if any(re.search(rf"\b{name}\b", override) for name in SECRET_KEYS):
        return re.split(r"[:\s]", key.strip())[0] + "=<hidden>" * bool(value.strip())
    return hide_in_urls(key + equals + value)
