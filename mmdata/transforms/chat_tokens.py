"""A rendered chat as tokens, with its loss mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from tokenizers import Tokenizer

from mmdata.errors import DataError
from mmdata.transforms.chat_template import RenderedChat, Span


@dataclass
class ChatTokens:
    """Tokens, with the spans of tokens that each medium takes."""

    tokens: list[int]
    mask: list[bool]
    images: list[Span]
    meshes: list[Span]


class ChatTokenizer:
    def __init__(self, backend: Tokenizer) -> None:
        self._tokenizer = _bare_copy(backend)
        self._plain_tokenizer = _bare_copy(backend)
        added = backend.get_added_tokens_decoder()
        self.special_tokens = {token.content: id_ for id_, token in sorted(added.items()) if token.special}
        self._special_ids = frozenset(self.special_tokens.values())
        self._added_ids = frozenset(added)

    def __call__(self, chat: RenderedChat) -> ChatTokens:
        try:
            chat.text.encode()
        except UnicodeEncodeError as error:
            half = chat.text[error.start]
            raise DataError(
                f"the text holds half of a surrogate pair, {half!r}, such as a cut emoji"
            ) from None
        encoding = self._tokenizer.encode(chat.text, add_special_tokens=False)
        tokens, offsets = encoding.ids, encoding.offsets
        if chat.literals:
            tokens, offsets = self._with_plain_literals(chat, tokens, offsets)
        starts, stops = np.array(offsets, dtype=np.int64).reshape(-1, 2).T

        def token_span(span: Span) -> Span:
            first = int(np.searchsorted(stops, span[0], side="right"))
            return first, int(np.searchsorted(starts, span[1])) if span[0] < span[1] else first

        images, meshes = list(map(token_span, chat.images)), list(map(token_span, chat.meshes))
        is_medium = _covered(len(tokens), images + meshes)
        trained = _covered(len(tokens), list(map(token_span, chat.trained)))
        for position in chat.turn_ends:
            for index in range(int(np.searchsorted(starts, position)), len(tokens)):
                if is_medium[index] or chat.text[starts[index] : stops[index]].isspace():
                    continue
                trained[index] |= tokens[index] in self._added_ids
                break
        return ChatTokens(tokens, (is_medium | ~trained).tolist(), images, meshes)

    def encode_plain(self, text: str) -> list[int]:
        self._plain_tokenizer.encode_special_tokens = True
        return list(self._plain_tokenizer.encode(text, add_special_tokens=False).ids)

    def _with_plain_literals(
        self, chat: RenderedChat, tokens: list[int], offsets: list[Span]
    ) -> tuple[list[int], list[Span]]:
        """Encode the runs between the template's special tokens again, with users' ones as plain text."""

        def is_from_template(token: tuple[int, Span]) -> bool:
            id_, (start, stop) = token
            return id_ in self._special_ids and not any(start < b and a < stop for a, b in chat.literals)

        # Set here, because pickling a tokenizer forgets it.
        self._plain_tokenizer.encode_special_tokens = True
        result: list[tuple[int, Span]] = []
        for from_template, group in groupby(zip(tokens, offsets, strict=True), is_from_template):
            run = list(group)
            if not from_template and any(id_ in self._special_ids for id_, _ in run):
                start, stop = run[0][1][0], run[-1][1][1]
                plain = self._plain_tokenizer.encode(chat.text[start:stop], add_special_tokens=False)
                run = [
                    (i, (start + a, start + b)) for i, (a, b) in zip(plain.ids, plain.offsets, strict=True)
                ]
            result += run
        return [id_ for id_, _ in result], [span for _, span in result]


def _bare_copy(backend: Tokenizer) -> Tokenizer:
    """A copy that never pads or cuts, and has no post-processor to trim spaces from the offsets."""
    tokenizer = Tokenizer.from_str(backend.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.post_processor = None
    return tokenizer


def _covered(length: int, spans: Sequence[Span]) -> np.ndarray:
    covered = np.zeros(length, dtype=bool)
    for start, stop in spans:
        covered[start:stop] = True
    return covered
