"""The names of a turn's reasoning, and reasoning that is written into a text."""

# The keys that rows hold it under, and that chat templates read.
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
REASONING_TAGS = ("<think>", "</think>")


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning before a text's `</think>`, and the rest. A prompt may hold the opening tag."""
    opening, closing = REASONING_TAGS
    reasoning, found, rest = text.partition(closing)
    return (reasoning.strip().removeprefix(opening).strip(), rest.lstrip()) if found else ("", text)


def with_reasoning(reasoning: str | None, answer: str) -> str:
    """Write the reasoning, if there is any, before an answer."""
    opening, closing = REASONING_TAGS
    return f"{opening}\n{reasoning}\n{closing}\n\n{answer}" if reasoning else answer
