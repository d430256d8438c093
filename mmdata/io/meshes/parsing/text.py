"""Text files as lines of words. Arrow splits and parses them, so no Python code runs for each line."""

import math
from collections.abc import Callable
from contextlib import suppress

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmdata.errors import DataError
from mmdata.mesh.splitting.ragged import Array

# Latin-1 stands for every code page. It keeps each byte apart, so a material's name in an OBJ file equals the
# same name in its library, which it might not if the two files' code pages were guessed.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "latin_1"]
# What word processors, web pages, joined files and DOS leave in plain text.
_PLAIN = {"\u00a0": " ", "\u2212": "-", "\ufeff": "", "\u200b": "", "\x1a": "", "\r\n": "\n", "\r": "\n"}


def as_text(data: bytes) -> charset_normalizer.CharsetMatch:
    """Return the text with its encoding. Numbers are no language, so how messy they look does not count."""
    return charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )[0]


def decode(data: bytes) -> str:
    """Decode text saved on any system, and normalize its spaces and line ends."""
    text = str(as_text(data)).removeprefix("\xef\xbb\xbf")  # UTF-8's mark, in a file that is not UTF-8.
    for odd, plain in _PLAIN.items():
        if odd[0] in text:
            text = text.replace(odd, plain)
    return text.rstrip("\0")


def parse_numbers(words: pa.Array, line_of: Callable[[int], int]) -> Array:
    """Parse words as float64. `line_of` gives the line of the word at an index, for the error."""
    with suppress(pa.ArrowInvalid):
        return _as_doubles(words)
    # Old Windows programs print NaN as -1.#IND00, most often in the normal of a face without area.
    words = pc.replace_substring_regex(words, r"^-?1\.#(?:IND|[QS]NAN)\d*$", "nan")
    with suppress(pa.ArrowInvalid):
        return _as_doubles(words)
    bad = _first_non_number(words)
    word = words[bad].as_py()
    hint = "; write decimals with a point, and blanks between numbers" if "," in word else ""
    raise DataError(f"line {line_of(bad)}: expected a number, found {word[:40]!r}{hint}")


def _as_doubles(words: pa.Array) -> Array:
    return np.asarray(words.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _first_non_number(words: pa.Array) -> int:
    low, high = 0, len(words)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            words[low:middle].cast(pa.float64())
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def whole_numbers(values: Array, what: str) -> Array:
    if values.dtype.kind == "f":
        whole = (np.abs(values) <= 2**53) & (values == np.floor(values))
        if not whole.all():
            raise DataError(f"{what} must be a whole number, not {values[~whole][0]:g}")
    return values.astype(np.int64, copy=False)


class Lines:
    """The lines that have words outside `#` comments. Line `i` has `sizes[i]` words from `starts[i]` on."""

    def __init__(self, text: str, first_line: int = 1) -> None:
        self._raw = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
        lines = self._raw
        if "#" in text:
            # A mark inside a word starts no comment: 1.#QNAN is how old C libraries print NaN.
            lines = pc.replace_substring_regex(lines, r"(^|[^.])#.*", r"\1")
        lines = pc.ascii_trim_whitespace(lines)
        self._kept = np.flatnonzero(pc.binary_length(lines).to_numpy())
        self._first_line = first_line
        split = pc.ascii_split_whitespace(lines.take(self._kept))
        self.words = split.flatten()
        self.sizes: Array = pc.list_value_length(split).to_numpy().astype(np.int64)
        self.starts: Array = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def raw(self, line: int) -> str:
        """Return a line as written, with its comment."""
        return str(self._raw[int(self._kept[line])].as_py()).strip()

    def number(self, line: int) -> int:
        """Return the line number that an editor would show."""
        return int(self._kept[line]) + self._first_line

    def line_of_word(self, word: int) -> int:
        return self.number(int(np.searchsorted(self.starts, word, side="right")) - 1)

    def numbers(self, at: Array) -> Array:
        """Parse the words at these indices as float64, in the shape of the indices."""
        flat = at.reshape(-1)
        return parse_numbers(self.words.take(flat), lambda i: self.line_of_word(flat[i])).reshape(at.shape)

    def table(self, lines: Array, first: int, width: int) -> Array:
        """Parse `width` numbers from each of these lines, starting at word `first`."""
        self.require(lines, self.sizes[lines] >= first + width, "has too few numbers")
        return self.numbers(self.starts[lines, None] + np.arange(first, first + width))

    def require(self, lines: Array, valid: Array, fault: str) -> None:
        if not valid.all():
            line = int(lines[np.argmin(valid)])
            cut_off = "; the file may be cut off" if line == len(self) - 1 else ""
            raise DataError(f"line {self.number(line)}: {self.raw(line)[:60]!r} {fault}{cut_off}")


class Keywords:
    """A case-insensitive index of the positions of words."""

    def __init__(self, words: pa.Array) -> None:
        encoded = pc.ascii_lower(words).dictionary_encode()
        self.names: list[str] = encoded.dictionary.to_pylist()
        self._codes = encoded.indices.to_numpy()

    def find(self, *names: str) -> Array:
        codes = [self.names.index(name) for name in names if name in self.names]
        return np.flatnonzero(np.isin(self._codes, codes))
