"""Runs that are written as `mmdata train` writes them, with random changes in place of training."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from mmdata.config.building import build_transform
from mmdata.config.components import instantiate
from mmdata.config.config import Config
from mmdata.runs.weights import save_weights
from mmdata.training.assembly import build_model
from mmdata.training.saving.output_dir import OutputDir
from tests.byte_tokenizer import tokenizer_for
from tests.samples import COLUMN_MAP

FROZEN_RUN = Path(__file__).parents[1] / "formats" / "run-1"
BYTE_TEMPLATE = (
    "{% if greeting is defined %}{{ greeting }}{% endif %}{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}{{ m.role }}:{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def save_smallest_model(folder):
    """The frozen run's base model and tokenizer, which load far faster than a real vocabulary."""
    shutil.copytree(FROZEN_RUN / "base", folder)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(FROZEN_RUN / name, folder)
    return folder


def section(rows_file, **keys):
    builder = "mmdata.multimodal_instruct_dataset"
    return {"_component_": builder, "source": str(rows_file), "column_map": COLUMN_MAP, **keys}


def make_config(model, rows_file, name="run", **keys):
    values = {
        "model": str(model),
        "transform": {"mesh_tokens": 3},
        "dataset": section(rows_file),
        "mesh_encoder": {"fields": ["heat"], "width": 8},
        "max_new_tokens": 3,
        "training": {"output_dir": str(rows_file.parent.parent / name)},
    }
    return Config.from_dict(values | keys)


def assemble(config, transform, bf16=False):
    dataset = instantiate(config.dataset, transform)
    return build_model(config, SimpleNamespace(seed=0, bf16=bf16, device="cpu"), transform, dataset)


@torch.no_grad()
def disturb(model):
    generator = torch.Generator().manual_seed(1)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return model


def write_run(config, transform=None, change=disturb):
    """The model whose weights are now in the config's output_dir."""
    transform = transform or build_transform(config)
    model = change(assemble(config, transform))
    save_run(config, transform, lambda folder: save_weights(model, folder))
    return model.eval()


def save_run(config, transform, save):
    with (output := OutputDir(config.output_dir)).held():
        output.record(config, transform, instantiate(config.dataset, transform), weight_bytes=0)
        output.save_final(save)


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def save_byte_model(folder, template=BYTE_TEMPLATE, **settings):
    """A random text model with a token for each byte, whose answer changes with any byte of the prompt."""
    tokenizer = tokenizer_for(template, "<|end|>")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.3, **sizes, **settings)
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
