"""A tokenizer transform that keeps a pretrained model's template and pixels, and rewords its questions."""

from mmdata import HuggingFaceTransform, PromptTemplate

ONE_WORD = PromptTemplate({"user": ("", "\nAnswer in one word.")})


class OneWordTransform(HuggingFaceTransform):
    def __call__(self, sample, inference=False):
        return super().__call__({**sample, "messages": ONE_WORD(sample["messages"])}, inference)
