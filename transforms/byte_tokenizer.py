"""A tokenizer transform: one token for each byte of text, and one for each image or mesh."""

SPECIAL_TOKENS = {
    name: 256 + index
    for index, name in enumerate(["pad", "end", "image", "mesh", "system", "user", "assistant", "ipython"])
}


class ByteTokenizer:
    """Writes each message as its role's token, its content, and an end token."""

    pad_id = SPECIAL_TOKENS["pad"]
    mesh_tokens = 1

    def __call__(self, sample):
        pieces = [piece for message in sample["messages"] for piece in self._pieces(message)]
        tokens = [token for run, _ in pieces for token in run]
        return {
            "tokens": tokens,
            "mask": [masked for run, masked in pieces for _ in run],
            "mesh_starts": [place for place, token in enumerate(tokens) if token == SPECIAL_TOKENS["mesh"]],
        }

    def _pieces(self, message):
        """Runs of tokens, each with its mask. Role and media tokens are never trained."""
        yield [SPECIAL_TOKENS[message.role]], True
        for part in message.content:
            if part["type"] == "text":
                yield part["content"].encode(), message.masked
            else:
                yield [SPECIAL_TOKENS[part["type"]]], True
        if message.eot:
            yield [SPECIAL_TOKENS["end"]], message.masked
