"""Conversations and stock templates for the tests of HuggingFaceTransform."""

from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from mmdata import Mesh, Message, mask_messages

# Found without importing trl, which takes seconds. The "_training" ones are its own patched copies.
_FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
STOCK_TEMPLATES = {
    path.stem: path.read_text(encoding="utf-8")
    for path in sorted(_FOLDER.glob("*.jinja"))
    if not path.stem.endswith("_training")
}


def chat(*turns, strategy="train_on_assistant"):
    """User and assistant in turn. A turn is a text, or a list of texts, images and meshes."""
    messages = []
    for index, turn in enumerate(turns):
        items = turn if isinstance(turn, list) else [turn]
        kinds = ["text" if isinstance(i, str) else "mesh" if isinstance(i, Mesh) else "image" for i in items]
        parts = [{"type": kind, "content": item} for kind, item in zip(kinds, items, strict=True)]
        messages.append(Message(["user", "assistant"][index % 2], parts))
    mask_messages(messages, strategy)
    return {"messages": messages}


def trained_runs(transform, sample):
    """The text of each run of trained tokens."""
    runs = groupby(zip(sample["tokens"], sample["mask"], strict=True), lambda pair: pair[1])
    return [transform.tokenizer.decode([token for token, _ in run]) for masked, run in runs if not masked]


def trained_text(transform, sample):
    return "".join(trained_runs(transform, sample))
