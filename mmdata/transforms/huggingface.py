"""The model transform for models that transformers loads."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from PIL.Image import Image
from transformers import AutoProcessor, PreTrainedTokenizerBase

from mmdata.errors import DataError, suggest
from mmdata.io.images import load_image
from mmdata.messages.message import Message, meshes_of
from mmdata.transforms.chat_template import ChatTemplate
from mmdata.transforms.chat_tokens import ChatTokenizer, ChatTokens

# Other processors lay out pixels and positions in ways that the collator would get wrong without an error.
_PROCESSORS = ("Idefics3Processor", "SmolVLMProcessor")


class HuggingFaceTransform:
    """Turn messages into tokens, a loss mask and pixels, with a model's own chat template and processor.

    The text of each unmasked message and its end-of-turn token are trained, and nothing else is.

    Args:
        model: The name or folder of a text-only or SmolVLM model, or its loaded tokenizer or processor.
        max_seq_len: Longer samples are cut at the end, with a warning, and never inside an image or mesh.
        mesh_tokens: How many placeholder tokens stand for each mesh.
        processor_kwargs: Settings of the processor, such as `{"do_image_splitting": False}`.
    """

    def __init__(
        self,
        model: Any,
        max_seq_len: int | None = None,
        mesh_tokens: int = 16,
        processor_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if mesh_tokens < 1 or (max_seq_len is not None and max_seq_len < 1):
            raise DataError(f"mesh_tokens ({mesh_tokens}) and max_seq_len ({max_seq_len}) must be at least 1")
        self.max_seq_len = max_seq_len
        self.mesh_tokens = mesh_tokens
        self.processor = _load_processor(model, processor_kwargs or {})
        self.tokenizer = getattr(self.processor, "tokenizer", self.processor)
        _check_supported(self.processor, self.tokenizer)
        self._tokenize = ChatTokenizer(self.tokenizer.backend_tokenizer)
        self._template = ChatTemplate(self.processor, self._tokenize.special_tokens)
        self._mesh_token = _choose_mesh_token(self.tokenizer, list(self._tokenize.special_tokens))
        self.mesh_token_id = self._tokenize.special_tokens[self._mesh_token]
        pad_choices = (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id, 0)
        self.pad_id: int = next(id_ for id_ in pad_choices if id_ is not None)
        self.bos_id: int | None = self.tokenizer.bos_token_id
        self.eos_id: int | None = self.tokenizer.eos_token_id
        self.special_tokens = dict(self._tokenize.special_tokens)

    def encode(self, text: str, add_bos: bool = True, add_eos: bool = True) -> list[int]:
        """The tokens of plain text, without the chat template."""
        first = [self.bos_id] if add_bos and self.bos_id is not None else []
        last = [self.eos_id] if add_eos and self.eos_id is not None else []
        return first + self._tokenize.encode_plain(text) + last

    def decode(self, token_ids: Sequence[int], skip_special_tokens: bool = True) -> str:
        return str(self.tokenizer.decode(token_ids, skip_special_tokens=skip_special_tokens))

    def tokenize_messages(self, messages: Sequence[Message]) -> tuple[list[int], list[bool]]:
        """The "tokens" and "mask" of a conversation."""
        sample = self({"messages": messages})
        return sample["tokens"], sample["mask"]

    def __call__(self, sample: Mapping[str, Any], inference: bool = False) -> dict[str, Any]:
        """Give "tokens", "mask", "meshes", "mesh_starts", "cut_tokens", and the pixels of any images.

        With `inference`, give a prompt for generation: a final assistant message is left out.
        """
        messages: Sequence[Message] = sample["messages"]
        if inference and messages[-1].role == "assistant":
            messages = messages[:-1]
        images = [load_image(image) for message in messages for image in message.get_media()]
        image_texts, pixels = self._process_images(images)
        mesh_text = self._mesh_token * self.mesh_tokens
        chat = self._tokenize(
            self._template.render(messages, image_texts=image_texts, mesh_text=mesh_text, as_prompt=inference)
        )
        length = self._prompt_length(chat) if inference else self._training_length(chat)
        if (n_images := sum(stop <= length for _, stop in chat.images)) < len(images):
            _, pixels = self._process_images(images[:n_images])
        mesh_starts = [start for start, stop in chat.meshes if stop <= length]
        return {
            **{key: value for key, value in sample.items() if key != "messages"},
            "tokens": chat.tokens[:length],
            "mask": chat.mask[:length],
            "meshes": meshes_of(messages)[: len(mesh_starts)],
            "mesh_starts": mesh_starts,
            "cut_tokens": len(chat.tokens) - length,
            **pixels,
        }

    def _process_images(self, images: list[Image]) -> tuple[list[str], dict[str, Any]]:
        """The placeholder text of each image, and the tiles of all."""
        if not images:
            return [], {}
        if self.processor is self.tokenizer:
            raise DataError(
                f"the row has an image, but {self.tokenizer.name_or_path} reads only text. "
                "To leave images out, set column_map['image'] to None"
            )
        output = self.processor(
            text=[self.processor.image_token * len(images)],
            images=[images],
            return_tensors="pt",
            return_text_replacement_offsets=True,
        )
        pixels = {"pixel_values": output["pixel_values"][0]}
        if "pixel_attention_mask" in output:
            pixels["pixel_attention_mask"] = output["pixel_attention_mask"][0].bool()
        return [each["replacement"] for each in output["text_replacement_offsets"][0]], pixels

    def _prompt_length(self, chat: ChatTokens) -> int:
        if self.max_seq_len is not None and len(chat.tokens) > self.max_seq_len:
            raise DataError(
                f"the prompt has {len(chat.tokens)} tokens, and max_seq_len is {self.max_seq_len}"
            )
        return len(chat.tokens)

    def _training_length(self, chat: ChatTokens) -> int:
        if all(chat.mask):
            raise DataError("every message is masked, so there is nothing to train on")
        length = self.max_seq_len
        if length is None or len(chat.tokens) <= length:
            return len(chat.tokens)
        length = next((start for start, stop in chat.images + chat.meshes if start < length < stop), length)
        if all(chat.mask[:length]):
            raise DataError(
                f"max_seq_len={self.max_seq_len} leaves nothing to train on: the sample needs "
                f"{len(chat.tokens)} tokens, and its first trained one is number {chat.mask.index(False) + 1}"
            )
        message = f"samples are being cut to max_seq_len={self.max_seq_len}: see their 'cut_tokens'"
        warnings.warn(message, stacklevel=1)
        return length


def _load_processor(model: Any, settings: Mapping[str, Any]) -> Any:
    if not isinstance(model, str | os.PathLike):
        if settings:
            raise DataError("processor_kwargs cannot be applied to a processor that is already loaded")
        return model
    try:
        processor = AutoProcessor.from_pretrained(os.fspath(model), **settings)
    except (OSError, ValueError) as error:
        raise DataError(f"cannot load the tokenizer or processor of {os.fspath(model)!r}: {error}") from error
    # from_pretrained ignores a setting that it does not know.
    parts = [processor, *(getattr(processor, name, None) for name in ("image_processor", "tokenizer"))]
    known = {name for part in parts if part is not None for name in dir(part) if not name.startswith("_")}
    for name in settings.keys() - known - {"revision", "token", "cache_dir", "local_files_only", "use_fast"}:
        raise DataError(f"unknown processor_kwargs key {name!r}. {suggest(name, _settings_of(parts))}")
    return processor


def _settings_of(parts: Sequence[Any]) -> list[str]:
    owner = parts[1] or parts[0]
    return sorted(name for name in vars(owner) if not name.startswith("_"))


def _check_supported(processor: Any, tokenizer: Any) -> None:
    name = getattr(tokenizer, "name_or_path", None) or type(processor).__name__
    if not isinstance(processor, PreTrainedTokenizerBase) and type(processor).__name__ not in _PROCESSORS:
        supported = f"text-only models and {' or '.join(_PROCESSORS)} are"
        raise DataError(f"{name} has a {type(processor).__name__}, which is not supported: {supported}")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise DataError(f"{name} has no fast tokenizer, whose offsets the loss mask is made from")
    if not processor.chat_template:
        raise DataError(f"{name} has no chat template: use an instruction-tuned model, or set one")


def _choose_mesh_token(tokenizer: Any, special_tokens: Sequence[str]) -> str:
    """A token that the model already has. Embeddings are replaced by position, so any special one serves."""
    spare = [token for token in special_tokens if "reserved" in token or "unused" in token]
    for token in (*spare, tokenizer.unk_token, tokenizer.pad_token, *special_tokens):
        if token in special_tokens:
            return str(token)
    raise DataError(f"{tokenizer.name_or_path} has no special token to stand for meshes")
