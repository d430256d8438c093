"""The settings and the state that all splits of a report share."""

from dataclasses import dataclass, field
from typing import Any

from mmdata.config.requirements import SampleChecks
from mmdata.report.findings import Report
from mmdata.report.media import MediaCache
from mmdata.report.no_tokenizer import NoTokenizer
from mmdata.report.repeats import Repeats
from mmdata.report.watching import Visit
from mmdata.transforms.tokens.huggingface import HuggingFaceTransform
from mmdata.transforms.tokens.notices import Notice


@dataclass(frozen=True)
class Scope:
    """How many rows of each dataset to read, and how many of each split to show."""

    limit: int | None = None
    n_examples: int = 3
    with_pictures: bool = False
    with_tokenizer: bool = True


@dataclass
class Survey:
    """The state of one pass over all splits. For a store, `transform` only decodes, and may be None."""

    report: Report
    scope: Scope
    transform: Any
    max_seq_len: int | None
    checks: SampleChecks
    repeats: Repeats = field(default_factory=Repeats)
    cache: MediaCache = field(default_factory=MediaCache)

    @property
    def has_tokens(self) -> bool:
        return not isinstance(self.transform, NoTokenizer)

    def notices(self, visit: Visit) -> list[Notice]:
        """Return what is not trained as the row gives it, once for both sides of a pair."""
        if not isinstance(self.transform, HuggingFaceTransform):
            return []
        chats = ({"messages": messages, "tools": visit.tools} for messages in visit.given)
        return list(dict.fromkeys(notice for chat in chats for notice in self.transform.notices(chat)))
