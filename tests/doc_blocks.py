"""Reads the manual's fenced blocks, and says of each how it is tested. docs/development.md has the rules."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_SAVED = re.compile(r"\b[Ss]ave\s.*\bas\s+`([^`]+)`:\Z", re.DOTALL)
_NEEDS = re.compile(r"# Needs (a GPU|a cluster|the Hub|a quiet machine)\b")
_INSTALLERS = ("make", "pip")


@dataclass(frozen=True)
class Command:
    words: list[str]
    status: int


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    saved_as: str | None

    @property
    def cannot_run(self):
        return bool(_NEEDS.match(self.text))

    @property
    def kind(self):
        """What the tests do with the block, or None if no rule covers it."""
        if self.saved_as:
            return "file"
        if self.cannot_run:
            return "marked"
        if self.language == "sh":
            programs = {shlex.split(line, comments=True)[0] for line in self._lines()}
            return "commands" if programs <= {"mmdata", *_INSTALLERS} else None
        kinds = {"python": "python", "yaml": "excerpt", "text": "output", "{toctree}": "contents"}
        return kinds.get(self.language)

    @property
    def runs_commands(self):
        return self.kind == "commands" and bool(self.commands)

    @property
    def commands(self):
        """The arguments of each `mmdata` line, and of each `torchrun ... -m mmdata` line."""
        found = []
        for line in self._lines() if self.language == "sh" else ():
            if call := re.match(r"(?:\w+=\S+ +)*(?:torchrun .*?-m )?mmdata\b(.*)", line):
                words = shlex.split(call[1], comments=True)
                found.append(Command(words, status=1 if re.search(r"# exits 1\b", line) else 0))
        return found

    def _lines(self):
        lines = [line.strip() for line in self.text.replace("\\\n", " ").splitlines()]
        return [line for line in lines if line and not line.startswith("#")]


def read_blocks(markdown):
    tokens = MarkdownIt().parse(markdown)
    blocks = []
    for index, token in enumerate(tokens):
        if token.type in ("fence", "code_block"):
            follows_prose = index >= 2 and tokens[index - 1].type == "paragraph_close"
            saved = _SAVED.search(tokens[index - 2].content) if follows_prose else None
            blocks.append(Block(token.map[0] + 1, token.info.strip(), token.content, saved and saved[1]))
    return blocks


def trains(blocks):
    for block in blocks:
        if block.kind == "python" and re.search(r"Trainer\(|\.backward\(", block.text):
            return True
        if block.kind == "commands" and any(is_training(command) for command in block.commands):
            return True
    return False


def is_training(command):
    return command.words[:1] in (["train"], ["demo"]) and not {"--data-only", "--help"} & set(command.words)
