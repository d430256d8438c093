"""From prompts to decoded answers."""

import inspect
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, GenerationMixin

from mmdata.batching.collator import Collator
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.errors import DataError, suggest
from mmdata.mesh.fingerprint import full_hash
from mmdata.messages.message import Message
from mmdata.models.model import MeshLanguageModel

# What a model's own generation config may still decide. Sampling happens only if the caller asks for it.
_INHERITED = frozenset(
    {"bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "use_cache"}
    | {"temperature", "top_k", "top_p", "top_h", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff"}
)
# The value that turns a setting off. For all other settings, it is None.
_NEUTRAL = {
    "do_sample": False,
    "num_beams": 1,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "diversity_penalty": 0.0,
    "length_penalty": 1.0,
    "early_stopping": False,
}


class Answerer:
    """Answers conversations a batch at a time, each up to the end of its turn.

    Args:
        transform: A model transform that takes `inference=True` and has a `tokenizer`. If it has
            `decode_answer` and `keep_tokens`, as `HuggingFaceTransform` does, those are used.
        mesh_inputs: The fields and global values that the mesh encoder reads.
    """

    def __init__(self, transform: Any, mesh_inputs: MeshInputs | None = None) -> None:
        if not hasattr(transform, "tokenizer") or not _takes_inference(transform):
            raise DataError(
                "to make prompts and decode answers, the model transform needs a transformers `tokenizer` "
                "and must take inference=True, as HuggingFaceTransform does"
            )
        self._transform = transform
        self.mesh_inputs = inputs = mesh_inputs or MeshInputs()
        self._collator = Collator(
            transform, mesh_fields=inputs.fields, mesh_globals=inputs.globals, padding_side="left"
        )
        self._end_of_turn_ids = _end_of_turn_ids(transform)
        kept = list(getattr(transform, "keep_tokens", ()))
        self._kept_ids = set(transform.tokenizer.convert_tokens_to_ids(kept))

    def prompt(self, chat: Mapping[str, Any]) -> dict[str, Any]:
        """Tokenize the chat's "messages" as a prompt, leaving out a final answer."""
        sample: dict[str, Any] = self._transform(chat, inference=True)
        for mesh in sample.get("meshes", ()):
            self.mesh_inputs.widths(mesh)  # Fails here, where the caller knows which prompt it is.
        return sample

    def __call__(
        self,
        model: MeshLanguageModel,
        chats: Sequence[Mapping[str, Any]],
        *,
        known: dict[Hashable, str] | None = None,
        **settings: Any,
    ) -> list[str]:
        """Answer the chats. Calls that share `known`, a dict that starts empty, answer each prompt once."""
        prompts = [self.prompt(chat) for chat in chats]
        if known is None:
            return self.answer(model, prompts, **settings)
        keys = [self._key(prompt) for prompt in prompts]
        if new := {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in known}:
            known.update(zip(new, self.answer(model, list(new.values()), **settings), strict=True))
        return [known[key] for key in keys]

    def _key(self, prompt: Mapping[str, Any]) -> Hashable:
        """Identify a prompt by all that the model is given."""
        batch = self._collator([prompt])
        return tuple((name, each.shape, full_hash([each])) for name, each in _tensors(batch).items())

    def answer(
        self,
        model: MeshLanguageModel,
        prompts: Sequence[Mapping[str, Any]],
        *,
        bf16: bool = False,
        **settings: Any,
    ) -> list[str]:
        """Generate and decode the answers: greedily, unless `settings` for `generate` say otherwise."""
        _check_settings(settings)
        eos = settings.pop("eos_token_id", self.stop_ids(model))
        stops = self._end_of_turn_ids.union(_listed(eos))
        defaults = _neutral_settings(
            model.language_model.generation_config, settings.get("generation_config")
        )
        defaults |= {"do_sample": False, "num_beams": 1, "pad_token_id": self._collator.pad_id}
        with evaluating(model, self._collator(prompts), bf16=bf16) as batch:
            tokens = model.generate(batch, eos_token_id=sorted(stops) or None, **defaults | settings)
        return [self._decoded(row, stops) for row in tokens.tolist()]

    def stop_ids(self, model: MeshLanguageModel) -> list[int]:
        """Return the tokens that end an answer: the end of the turn, and the model's own end tokens."""
        usual = _listed(model.language_model.generation_config.eos_token_id)
        return sorted(self._end_of_turn_ids.union(usual) - (self._kept_ids - self._end_of_turn_ids))

    def _decoded(self, tokens: list[int], stops: Collection[int]) -> str:
        answer = list(takewhile(lambda token: token not in stops, tokens))
        if hasattr(self._transform, "decode_answer"):
            return str(self._transform.decode_answer(answer, is_cut=len(answer) == len(tokens)))
        return str(self._transform.tokenizer.decode(answer, skip_special_tokens=True)).strip()


@contextmanager
def evaluating(model: MeshLanguageModel, batch: Mapping[str, Any], *, bf16: bool) -> Iterator[dict[str, Any]]:
    """Yield the batch's tensors on the model's device, with dropout and gradients off for the block."""
    device = next(model.parameters()).device
    with eval_mode(model), torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=bf16):
        yield {key: value.to(device) for key, value in _tensors(batch).items()}


@contextmanager
def eval_mode(model: MeshLanguageModel) -> Iterator[None]:
    """Turn dropout off for the block. A change of mode walks the whole model, so wrap many batches."""
    if not model.training:
        yield
        return
    try:
        model.eval()
        yield
    finally:
        model.train()


def _tensors(batch: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {key: value for key, value in batch.items() if torch.is_tensor(value)}


def _neutral_settings(own: GenerationConfig, given: GenerationConfig | None) -> dict[str, Any]:
    """Return arguments that turn the model's own settings off. `generate` would use them as defaults."""
    names = [name for name in GenerationConfig().to_dict() if not name.startswith(("_", "transformers_"))]
    return {
        name: _NEUTRAL.get(name)
        for name in names
        if name not in _INHERITED
        and getattr(own, name, None) is not None
        and getattr(given, name, None) is None
    }


def _listed(token_ids: Any) -> list[int]:
    return [] if token_ids is None else list(np.atleast_1d(token_ids).tolist())


def _check_settings(settings: Mapping[str, Any]) -> None:
    known = [*GenerationConfig().to_dict(), *inspect.signature(GenerationMixin.generate).parameters]
    for name in settings.keys() - known:
        raise DataError(f"unknown generation setting {name!r}. {suggest(name, known)}")
    for name in ("max_new_tokens", "num_beams"):
        if not isinstance(value := settings.get(name, 1), int) or value < 1:
            raise DataError(f"{name} must be a whole number of at least 1, not {value!r}")
    if settings.get("num_return_sequences", 1) != 1 or settings.get("return_dict_in_generate"):
        raise DataError("each question gets one text as its answer: for more, call model.generate")


def _takes_inference(transform: Any) -> bool:
    try:
        inspect.signature(transform).bind({}, inference=True)
    except TypeError:
        return False
    return True


def _end_of_turn_ids(transform: Any) -> set[int]:
    """Find the token that ends a turn in the chat template, which a generation config may not list."""
    sample = transform({"messages": [Message("user", "Q", masked=True), Message("assistant", "A")]})
    trained = [token for token, masked in zip(sample["tokens"], sample["mask"], strict=True) if not masked]
    ends = [token for token in trained if token in transform.tokenizer.added_tokens_decoder]
    return set(ends[-1:])
