"""The special tokens of a model: which stay tokens in users' text, and which one stands for meshes."""

from collections.abc import Collection, Sequence
from typing import Any

from mmdata.errors import DataError, suggest
from mmdata.messages.reasoning import REASONING_TAGS
from mmdata.transforms.tokens.chat_format import ChatFormat
from mmdata.transforms.tokens.processors import name_of

_MEDIA_WORDS = ("image", "video", "vision", "img", "audio")


class SpecialTokens:
    """Sorts a model's special tokens, and refuses `keep_tokens` that would break a sample.

    Attributes:
        ids: The special tokens, with the role headers and image token that some tokenizers leave out.
        kept: Those that stay tokens in users' text.
        escaped: The others, which are plain text there.
        mesh_token: The placeholder of meshes.
    """

    def __init__(self, processor: Any, form: ChatFormat | None, keep_tokens: Sequence[str] | None) -> None:
        self._tokenizer = getattr(processor, "tokenizer", processor)
        self._name = name_of(processor)
        self._example = form.example if form else ""
        self._endings = "".join(text for texts in form.endings.values() for text in texts) if form else ""
        self._image_token = "" if processor is self._tokenizer else getattr(processor, "image_token", "")
        added = sorted(self._tokenizer.added_tokens_decoder.items())
        self.ids: dict[str, int] = {
            t.content: id_ for id_, t in added if t.special or self._is_header(t.content)
        }
        self._skipped = {id_: token.content for id_, token in added if token.special}
        self.kept = _checked_names(keep_tokens, [token.content for _, token in added])
        self.escaped = [token for token in self.ids if token not in self.kept]
        self.mesh_token = self._choose_mesh_token()
        for token in self.kept:
            if use := self._reserved_use(token):
                raise DataError(f"keep_tokens cannot hold {token!r}, which {use}")

    def decode(self, token_ids: Sequence[int], also_kept: Collection[str] = ()) -> str:
        """Decode, and skip the special tokens that are not kept."""
        kept = {None, *self.kept, *also_kept}
        shown = [token for token in map(int, token_ids) if self._skipped.get(token) in kept]
        return str(self._tokenizer.decode(shown, skip_special_tokens=False))

    def _is_header(self, token: str) -> bool:
        return token[0] in "<[" and token in self._example + self._image_token and token not in REASONING_TAGS

    def _is_for_media(self, token: str) -> bool:
        return token == self._image_token or any(word in token.lower() for word in _MEDIA_WORDS)

    def _choose_mesh_token(self) -> str:
        """Choose the mesh placeholder. Embeddings are replaced by position, so any special token serves."""
        spare = [token for token in self.ids if "reserved" in token or "unused" in token]
        # The usual choices ignore `keep_tokens`, so that runs with and without them share a placeholder.
        candidates = (*spare, self._tokenizer.unk_token, self._tokenizer.pad_token, *self.escaped)
        # A model looks for its media's tokens, and `Collator` would take a turn's end for a placeholder.
        choices = [token for token in candidates if token in self.ids and not self._is_for_media(token)]
        if not choices:
            raise DataError(f"{self._name} has no special token to stand for meshes")
        return str(min(choices, key=self._example.__contains__))

    def _reserved_use(self, token: str) -> str | None:
        """Say what a token does in a sample, if one more of it would be misread."""
        if token in self.ids and self._is_for_media(token):
            return "marks the place of an image or another medium"
        if token in (self._tokenizer.eos_token, self._tokenizer.bos_token, self._tokenizer.pad_token):
            return "starts, ends or pads a sample"
        if token in self.ids and token in self._example + self._endings and token not in REASONING_TAGS:
            return "the chat template writes to start or end a turn"
        return "is the placeholder of meshes" if token == self.mesh_token else None


def _checked_names(names: object, added: Sequence[str]) -> list[str]:
    if names is None:
        return []
    if isinstance(names, str) or not isinstance(names, Collection):
        raise DataError(f"keep_tokens must be a list of special tokens, not {names!r:.80}")
    for name in names:
        if name not in added:
            raise DataError(
                f"keep_tokens names {name!r}, which is no special token of the model. {suggest(name, added)}"
            )
    return list(dict.fromkeys(names))
