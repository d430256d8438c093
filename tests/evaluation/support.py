"""Sections for the frozen run, which tells a short strip from a long one, and a user's own metrics."""

from tests.samples import strip

SIZES = {"short": 2, "long": 40}
AS_TRAINED = {
    "new_system_prompt": "Measure",
    "mesh_transform": {"_component_": "mmdata.transforms.Normalize"},
}


def strip_rows(*pairs):
    return [{"input": "Size?", "output": answer, "mesh": strip(SIZES[size])} for size, answer in pairs]


def section(source, builder="vqa_dataset", **keys):
    return {"_component_": f"mmdata.{builder}", "source": source, **AS_TRAINED, **keys}


def length(generated, expected, scale=1):
    return scale * len(generated)


class StartsWith:
    def __init__(self, letter="s"):
        self.letter = letter

    def __call__(self, generated, expected):
        return generated.startswith(self.letter)
