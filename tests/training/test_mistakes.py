"""Configs and held-out rows that are easy to get wrong."""

import pytest
import torch

import mmdata
from mmdata import DataError
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.config.components import instantiate
from mmdata.evaluation.held_out_sets import HeldOutSets
from mmdata.evaluation.results import Prediction
from mmdata.models.language_model import load_language_model
from mmdata.models.model import MeshLanguageModel
from mmdata.training.arguments import training_arguments
from tests.builders.support import sharegpt


def test_missing_argument_is_named():
    with pytest.raises(DataError, match=r"mmdata\.chat_dataset: .*'conversation_column'"):
        instantiate({"_component_": "mmdata.chat_dataset", "source": "rows.json"}, None)


@pytest.mark.parametrize("lora", [{"r": 0}, {"bias": "some"}, {"target_modules": ".*nothing"}])
def test_lora_that_peft_refuses_is_a_data_error(tiny_lm, lora):
    with pytest.raises(DataError, match="lora section is not valid"):
        load_language_model(str(tiny_lm), lora, bf16=False)


def test_one_lora_target_needs_no_list(tiny_lm):
    model = load_language_model(str(tiny_lm), {"target_modules": "q_proj"}, bf16=False)
    assert model.targeted_module_names == [f"model.layers.{layer}.self_attn.q_proj" for layer in (0, 1)]


def test_empty_batches_are_refused(tmp_path):
    with pytest.raises(DataError, match="per_device_eval_batch_size must be at least 1"):
        training_arguments({"output_dir": str(tmp_path), "per_device_eval_batch_size": 0})


def test_held_out_prompt_has_the_tools_and_stops_before_the_last_answer(tiny_lm, lm_transform, tmp_path):
    prompts = []

    class Recording(MeshLanguageModel):
        def generate(self, batch, **options):
            prompts.extend(batch["input_ids"].tolist())
            return torch.tensor([lm_transform.encode("A")])

    row = {"conversations": sharegpt("Q", "A", "Thanks"), "tools": [{"name": "area"}]}
    dataset = mmdata.multimodal_chat_dataset(lm_transform, source=[row])
    evaluator = HeldOutSets(dataset, None, training_arguments({"output_dir": str(tmp_path)}), MeshInputs(), 1)
    model = Recording(load_language_model(str(tiny_lm), None, bf16=False), None)
    assert evaluator.evaluate(model).predictions == [Prediction(0, "Q", "A", "A")]
    assert prompts == [dataset[0]["tokens"][: dataset[0]["mask"].index(False)]]
