"""Tags such as <image> that mark where in a text a medium goes."""

import re
from collections.abc import Mapping, Sequence

from PIL.Image import Image

from mmdata.errors import Code, DataError
from mmdata.messages.message import MessagePart


def split_at_tags(text: str, kind_of_tag: Mapping[str, str]) -> list[MessagePart]:
    """Split a text into parts, with a placeholder (content None) for each tag."""
    longest_first = sorted(kind_of_tag, key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, longest_first))})", text)
    return [
        {"type": kind_of_tag[piece], "content": None} if index % 2 else {"type": "text", "content": piece}
        for index, piece in enumerate(pieces)
        if piece
    ]


def check_tag(tag: object) -> None:
    if not isinstance(tag, str) or not tag:
        raise DataError(f"a tag must be a text such as '<image>', not {tag!r}")


def format_content_with_images(content: str, *, image_tag: str, images: Sequence[Image]) -> list[MessagePart]:
    """Split a text into a message's parts, with the next of `images` in the place of each `image_tag`."""
    check_tag(image_tag)
    parts = split_at_tags(content, {image_tag: "image"})
    places = [part for part in parts if part["type"] == "image"]
    if len(places) != len(images):
        raise DataError(
            f"there are {len(images)} images, but {len(places)} {image_tag} tags in {content!r:.80}",
            code=Code.MEDIA_MISMATCH,
        )
    for place, image in zip(places, images, strict=True):
        place["content"] = image
    return parts
