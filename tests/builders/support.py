"""Short ways to write conversations, and to state what they should become."""

from tests.samples import BLUE, RED, bytes_transform


def sharegpt(*texts):
    return [{"from": ("human", "gpt")[index % 2], "value": text} for index, text in enumerate(texts)]


def openai(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]


def shown(messages):
    """Each message's text, with [red] or [blue] for an image, and the number of cells, [2], for a mesh."""
    return ["".join(map(_shown_part, message.content)) for message in messages]


def _shown_part(part):
    if part["type"] == "image":
        return {RED: "[red]", BLUE: "[blue]"}[part["content"].getpixel((0, 0))]
    return part["content"] if part["type"] == "text" else f"[{part['content'].n_cells}]"


def trained(labels):
    return bytes(label for label in labels if label != -100).decode()


class Tokenizer:
    """Has torchtune's methods, and cannot be called."""

    def __init__(self, max_seq_len=None):
        self.max_seq_len = max_seq_len

    def tokenize_messages(self, messages):
        output = bytes_transform({"messages": messages})
        return output["tokens"], output["mask"]

    def encode(self, text, add_bos, add_eos):
        return [1] * add_bos + list(text.encode()) + [2] * add_eos
