"""A sample as runs of trained and masked text."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from mmdata.datasets.sample import Sample
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.messages.message import Message
from mmdata.messages.reasoning import with_reasoning
from mmdata.report.findings import Span
from mmdata.transforms.tokens.huggingface import HuggingFaceTransform

Decode = Callable[[list[int]], str]

# The placeholders of an image or a mesh are shown once, with their count.
_SHORTEST_FOLDED_RUN = 3
# UTF-8 takes up to this many bytes for a character, and a token may hold only one of them.
_TOKENS_OF_A_CHARACTER = 4
_MAX_PIECES = 600


def decoder_of(transform: Any) -> Decode | None:
    if isinstance(transform, HuggingFaceTransform):
        return partial(_decode_all, transform.tokenizer)
    return getattr(transform, "decode", None)


def _decode_all(tokenizer: Any, tokens: list[int]) -> str:
    """Decode tokens, and name the ids that the tokenizer would drop, as in another model's store."""
    runs = groupby(tokens, lambda token: tokenizer.convert_ids_to_tokens(token) is not None)
    return "".join(
        tokenizer.decode(list(run), clean_up_tokenization_spaces=False)
        if is_known
        else "".join(f"<unknown id {token}>" for token in run)
        for is_known, run in runs
    )


def spans_of_tokens(sample: Sample, decode: Decode | None) -> list[Span]:
    """Split a sample into trained and masked spans. Without `decode`, tokens are shown as their ids."""
    tokens = [int(token) for token in sample["tokens"]]
    spans, start = [], 0
    for trained, run in groupby(int(label) != IGNORE_INDEX for label in sample["labels"]):
        stop = start + sum(1 for _ in run)
        spans.append(Span(trained, _shortened(list(_pieces(tokens, start, stop, decode)))))
        start = stop
    return spans


def _pieces(tokens: list[int], start: int, stop: int, decode: Decode | None) -> Iterator[str]:
    while start < stop:
        text, end = _next_piece(tokens, start, stop, decode)
        run_end = next((at for at in range(end, stop) if tokens[at] != tokens[start]), stop)
        if end == start + 1 and run_end - start >= _SHORTEST_FOLDED_RUN and (len(text) > 4 or not decode):
            text, end = f"{text.rstrip()}(x{run_end - start})" + " " * (not decode), run_end
        yield text
        start = end


def _next_piece(tokens: list[int], start: int, stop: int, decode: Decode | None) -> tuple[str, int]:
    """Decode the token at `start` with those that complete its last character. Also return their end."""
    if decode is None:
        return f"{tokens[start]} ", start + 1
    for end in range(start + 1, min(start + _TOKENS_OF_A_CHARACTER, stop) + 1):
        if not (text := _decode_in_context(tokens, start, end, decode)).endswith("\ufffd"):
            break
    return text, end


def _decode_in_context(tokens: list[int], start: int, end: int, decode: Decode) -> str:
    # Alone, a sentencepiece token loses its leading space.
    first = max(start - _TOKENS_OF_A_CHARACTER, 0)
    before, whole = _try_decode(tokens[first:start], decode), _try_decode(tokens[first:end], decode)
    return whole[len(before) :] if whole.startswith(before) else _try_decode(tokens[start:end], decode)


def _try_decode(tokens: list[int], decode: Decode) -> str:
    try:
        return decode(tokens)
    except (ValueError, LookupError):  # A decoder of the user's may refuse half a character.
        return "\ufffd"


def spans_of_messages(messages: Sequence[Message]) -> list[Span]:
    spans = []
    for message in messages:
        text = "".join(p["content"] if p["type"] == "text" else f"<{p['type']}>" for p in message.content)
        text = with_reasoning(message.reasoning, text)
        first, *others = (f"{message.role}: {text}" if len(messages) > 1 else text).split(" ")
        spans.append(Span(not message.masked, _shortened([first, *(f" {word}" for word in others)])))
    return spans


def _shortened(pieces: list[str]) -> list[str]:
    if len(pieces) <= _MAX_PIECES:
        return pieces
    kept = _MAX_PIECES // 2
    n_left_out = sum(map(len, pieces[kept:-kept]))
    return [*pieces[:kept], f" [... {n_left_out:,} characters ...] ", *pieces[-kept:]]
