"""A rendered chat as tokens, with its loss mask."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tokenizers import Encoding, Tokenizer

from mmdata.errors import Code, DataError
from mmdata.messages.reasoning import REASONING_TAGS
from mmdata.transforms.tokens.chat_format import any_of
from mmdata.transforms.tokens.chat_spans import Span
from mmdata.transforms.tokens.chat_template import RenderedChat
from mmdata.transforms.tokens.word_cache import WordCache, Words

_PRIVATE_USE_START = 0x10F000


@dataclass
class ChatTokens:
    """Tokens, with the spans of tokens that each medium takes."""

    tokens: list[int]
    mask: list[bool]
    images: list[Span]
    meshes: list[Span]


class ChatTokenizer:
    """Tokenizes text in which some of the control tokens are only spelled out, and must stay plain text."""

    def __init__(self, backend: Tokenizer, control_tokens: Collection[str]) -> None:
        # A copy that never pads or cuts, and has no post-processor to trim spaces from the offsets.
        self._tokenizer = Tokenizer.from_str(backend.to_str())
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.post_processor = None
        self._control_token = re.compile(any_of(control_tokens))
        added = backend.get_added_tokens_decoder()
        # Inside reasoning its tags are plain text too.
        aliased = sorted(
            {*control_tokens, *(t.content for t in added.values() if t.content in REASONING_TAGS)}
        )
        initials = sorted({token[0] for token in aliased})
        self._aliases = {t: chr(_PRIVATE_USE_START + initials.index(t[0])) + t[1:] for t in aliased}
        self._aliased_token = re.compile(any_of(aliased))
        self._stripping_ids = {id_ for id_, token in added.items() if token.lstrip or token.rstrip}

    def __call__(
        self, chat: RenderedChat, before: Sequence[int] = (), after: Sequence[int] = ()
    ) -> ChatTokens:
        """Tokenize a chat. The tokens `before` and `after` go around it, and are not trained."""
        words = self._encode(chat.text, chat.literals)

        def token_span(span: Span) -> Span:
            first, stop = words.token_span(span)
            return len(before) + first, len(before) + stop

        images, meshes = list(map(token_span, chat.images)), list(map(token_span, chat.meshes))
        mask = [True] * (len(before) + len(words.ids) + len(after))
        for spans, is_masked in ((map(token_span, chat.trained), False), (images + meshes, True)):
            for start, stop in spans:
                mask[start:stop] = [is_masked] * (stop - start)
        return ChatTokens([*before, *words.ids, *after], mask, images, meshes)

    def encode_plain(self, text: str) -> list[int]:
        return self._encode(text, [match.span() for match in self._control_token.finditer(text)]).ids

    def _encode(self, text: str, literals: Sequence[Span]) -> Words:
        check_encodable(text)
        if literals:
            plain = {start for start, _ in literals}
            aliased = self._aliased_token.sub(
                lambda m: m[0] if m.start() in plain else self._aliases[m[0]], text
            )
            encoding = self._alias_tokenizer.encode(aliased, add_special_tokens=False)
        elif self._word_cache is not None:
            return self._word_cache.encode(text)
        else:
            encoding = self._tokenizer.encode(text, add_special_tokens=False)
        offsets = self._offsets(encoding, text)
        return Words([text], [encoding.ids], lambda _: offsets)

    @cached_property
    def _word_cache(self) -> WordCache | None:
        return WordCache.of(self._tokenizer)

    @cached_property
    def _alias_tokenizer(self) -> Tokenizer:
        """A copy of the tokenizer that knows the control tokens only by aliases of the same length.

        That lets the text be encoded in one piece. Encoding parts of it would give each the leading space of
        a sentencepiece tokenizer, whose vocabulary may also hold the control tokens as ordinary pieces.
        """
        state, aliases = json.loads(self._tokenizer.to_str()), self._aliases
        for token in state["added_tokens"]:
            token["content"] = aliases.get(token["content"], token["content"])
        model = state["model"]
        if isinstance(model["vocab"], dict):
            model["vocab"] = {aliases.get(piece, piece): id_ for piece, id_ in model["vocab"].items()}
        else:
            model["vocab"] = [[aliases.get(piece, piece), score] for piece, score in model["vocab"]]
        if model.get("unk_token") in aliases:
            model["unk_token"] = aliases[model["unk_token"]]
        if "merges" in model:
            model["merges"] = [[a, b] for a, b in model["merges"] if aliases.keys().isdisjoint((a, b, a + b))]
        return Tokenizer.from_str(json.dumps(state))

    def _offsets(self, encoding: Encoding, text: str) -> list[Span]:
        """Return the offsets without the space that a role header strips, lest it count as the answer's."""
        offsets: list[Span] = encoding.offsets
        for index, id_ in enumerate(encoding.ids if self._stripping_ids else ()):
            if id_ in self._stripping_ids and (token := text[slice(*offsets[index])]).strip():
                start = offsets[index][0]
                offsets[index] = (start + len(token) - len(token.lstrip()), start + len(token.rstrip()))
        return offsets


def check_trainable(mask: Iterable[bool]) -> None:
    if all(mask):
        reason = "every message is masked, so there is nothing to train on"
        raise DataError(reason, code=Code.NOTHING_TO_TRAIN)


def check_encodable(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        reason = f"the text holds half of a surrogate pair, {text[error.start]!r}, such as a cut emoji"
        raise DataError(reason, code=Code.BAD_TEXT) from None
