"""Asking a trained model, with the preprocessing that it was trained with."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from mmdata.datasets.sample import RandomKey
from mmdata.datasets.stages import MeshStage
from mmdata.errors import DataError, located
from mmdata.extras import require_extra
from mmdata.memmap.metadata import read_metadata
from mmdata.messages.message import Message, meshes_of
from mmdata.runs.prompts import Prompt, to_chat
from mmdata.transforms.meshes.compose import MeshTransform, without_augmentation

if TYPE_CHECKING:
    from mmdata.evaluation.generation import Answerer
    from mmdata.models.model import MeshLanguageModel
    from mmdata.runs.run_folder import SavedRun

# Every prompt gets the same random key, so that its answer does not depend on its place in a batch.
_RANDOM_KEY = RandomKey(0, 0, 0)


@dataclass
class _RefusingAnswerer:
    """Stands in for the `Answerer` of a transform that can train a model but cannot make prompts."""

    reason: str

    def __call__(self, *_: Any, **__: Any) -> Any:
        raise DataError(self.reason)

    prompt = answer = __call__


@dataclass(eq=False, repr=False)
class Run:
    """A trained model that answers questions. `load_run` and `train` make one.

    Attributes:
        model: The language model with its mesh encoder. It takes the batches of a `Collator`.
        transform: The model transform of training.
        mesh_transform: What is done to each mesh first. `RandomScale` and `Jitter` are left out of it. You
            may replace it.
        system_prompt: Put before a prompt that has no system message. You may replace it.
        metrics: What training measured at its end, from `metrics.json`. It is empty for a checkpoint.
    """

    model: "MeshLanguageModel"
    transform: Any
    mesh_transform: MeshTransform | None
    system_prompt: str | None
    _folder: Path
    _answerer: "Answerer | _RefusingAnswerer"
    _encoder_is_untrained: bool
    _settings: dict[str, Any]
    metrics: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """The folder of the weights: `final`, or a checkpoint."""
        return self._folder

    def ask(self, question: str, *, image: Any = None, mesh: Any = None, **settings: Any) -> str:
        """Answer one question.

        Args:
            question: The text, which follows the images and meshes.
            image: A path, a URL, bytes or a PIL image, or a list of them.
            mesh: A path, a URL or a `Mesh`, or a list of them.
            **settings: For transformers' `generate`, such as `max_new_tokens` or `num_beams`. The default is
                greedy, with the config's `max_new_tokens`.
        """
        chat = self._chat({"question": question, "image": image, "mesh": mesh})
        return self._answerer(self.model, [chat], **self._settings | settings)[0]

    def generate(self, prompts: Iterable[Prompt], *, batch_size: int = 8, **settings: Any) -> list[str]:
        """Answer many prompts, a batch at a time. `settings` are as for `ask`.

        A prompt is a question, a dict of "question" and perhaps "image" and "mesh", or a conversation whose
        last turn is the user's or a tool's. A conversation is a list of `Message`, a list of OpenAI-style
        messages, or a dict of such "messages" and perhaps "tools", "images" and "meshes".
        """
        if isinstance(prompts, str | Mapping):
            raise DataError("generate takes a list of prompts. For one question, use ask")
        if not isinstance(batch_size, int) or batch_size < 1:
            raise DataError(f"batch_size must be at least 1, not {batch_size!r}")
        answers: list[str] = []
        numbered = enumerate(prompts)
        while batch := list(islice(numbered, batch_size)):
            samples = []
            for index, prompt in batch:
                with located(row=index):
                    samples.append(self._answerer.prompt(self._chat(prompt)))
            answers += self._answerer.answer(self.model, samples, **self._settings | settings)
        return answers

    def _chat(self, prompt: Prompt) -> dict[str, Any]:
        chat = to_chat(prompt)
        messages = chat["messages"]
        if self.system_prompt is not None and messages[0].role != "system":
            messages.insert(0, Message("system", self.system_prompt))
        mesh_stage = MeshStage(without_augmentation(self.mesh_transform))
        messages = mesh_stage({"messages": messages}, _RANDOM_KEY)["messages"]
        if meshes_of(messages) and self.model.mesh_encoder is None:
            raise DataError("the run has no mesh encoder, and does not turn meshes into images or text")
        if meshes_of(messages) and self._encoder_is_untrained:
            warnings.warn("training never changed this run's mesh encoder: it saw no mesh", stacklevel=3)
        return chat | {"messages": messages}

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"


def load_run(
    run: str | os.PathLike[str],
    *,
    base_model: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    trust_code: bool = False,
) -> Run:
    """Load what `mmdata train` saved. The training data and the store are not needed.

    Args:
        run: The config's `output_dir`, or the `final` folder or a checkpoint in it, wherever it is now.
        base_model: Where the pretrained model is, if it has moved. Another model is refused.
        device: By default a CUDA device if there is one, and else the CPU.
        trust_code: Import the transforms and the encoder that the run names, even if they are not mmdata's.
    """
    require_extra("train")
    from mmdata.evaluation.generation import Answerer
    from mmdata.runs import trust
    from mmdata.runs.run_folder import read_run
    from mmdata.runs.saved_model import load_model, load_transform

    saved = read_run(run)
    saved.verify()
    if not trust_code:
        trust.refuse_code(saved.preprocessing.mesh_transform, trust.MESH_TRANSFORMS, saved.folder)
    mesh_transform = recorded_mesh_transform(saved)
    transform = load_transform(saved, trust_code=trust_code)
    Answerer(transform)  # Refuses a transform that cannot make prompts, before the model loads.
    model = load_model(saved, transform, base_model=base_model, device=device, trust_code=trust_code)
    return run_of_model(saved, model, transform, mesh_transform)


def recorded_mesh_transform(saved: "SavedRun") -> Any:
    from mmdata.config.components import instantiate

    recorded = saved.preprocessing
    if not recorded.mesh_transform_known:
        return _unknown_mesh_transform
    with located(file=saved.folder):
        return instantiate(recorded.mesh_transform)


def run_of_model(
    saved: "SavedRun", model: "MeshLanguageModel", transform: Any, mesh_transform: MeshTransform | None
) -> Run:
    """Make the `Run` of a model that has the saved weights."""
    from mmdata.evaluation.generation import Answerer
    from mmdata.evaluation.results import METRICS_FILE
    from mmdata.models.loading import has_bf16
    from mmdata.runs.run_paths import FINAL_FOLDER
    from mmdata.runs.saved_model import saved_mesh_inputs

    # The model is built, so its encoder's code is imported already.
    mesh_inputs = saved_mesh_inputs(saved, trust_code=True)
    try:
        answerer: Answerer | _RefusingAnswerer = Answerer(transform, mesh_inputs)
    except DataError as error:
        answerer = _RefusingAnswerer(error.reason)
    metrics_file = saved.folder.parent / METRICS_FILE
    has_metrics = saved.folder.name == FINAL_FOLDER and metrics_file.is_file()
    settings = {
        "max_new_tokens": saved.config.max_new_tokens,
        "bf16": has_bf16(next(model.parameters()).device),
    }
    return Run(
        model.eval(),
        transform,
        mesh_transform,
        saved.preprocessing.system_prompt,
        saved.folder,
        answerer,
        not saved.weights_info.mesh_encoder_trained,
        settings,
        read_metadata(metrics_file) if has_metrics else {},
    )


def _unknown_mesh_transform(mesh: object) -> NoReturn:
    raise DataError(
        "the run could not record its mesh transform, since its datasets had several, or it was code of your "
        "own. In Python, set the `mesh_transform` of what load_run returns"
    )
