import base64
import json
import shutil
import subprocess
import sys

import pytest
from peft import PeftModel
from transformers import AutoModelForImageTextToText, AutoProcessor

import mmdata
from mmdata import DataError, Message, transforms
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.config.building import build_transform
from mmdata.config.components import instantiate
from mmdata.evaluation.generation import Answerer
from tests.runs.support import (
    assert_same_weights,
    make_config,
    section,
    write_run,
)
from tests.samples import assert_same, strip, write_rows_with_media

SAMPLED = {
    "_component_": "mmdata.transforms.Compose",
    "transforms": [
        {"_component_": "mmdata.transforms.Normalize"},
        {"_component_": "mmdata.transforms.SamplePoints", "n": 7, "seed": 3},
    ],
}
TILE = {"longest_edge": 16}


def prompts_of(rows_file):
    def paths(cell):
        return [rows_file.parent / name for name in ([cell] if isinstance(cell, str) else cell or [])]

    rows = map(json.loads, rows_file.read_text().splitlines())
    return [
        {"question": row["question"], "image": paths(row.get("picture")), "mesh": paths(row.get("geometry"))}
        for row in rows
    ]


class Trained:
    """A run whose folder has moved, and whose data is gone. `samples` and `answers` are from before that."""

    def __init__(self, folder, model, dataset_keys, **keys):
        rows_file = write_rows_with_media(folder / "data")
        config = make_config(model, rows_file, dataset=section(rows_file, **dataset_keys), **keys)
        transform = build_transform(config)
        self.model = write_run(config, transform)
        chats = list(map(instantiate(config.dataset, transform).conversation, range(5)))
        answerer = Answerer(transform, MeshInputs(config.mesh_fields))
        self.samples = [answerer.prompt(chat) for chat in chats]
        self.answers = answerer(self.model, chats, max_new_tokens=3)
        shutil.rmtree(rows_file.parent)
        self.folder = config.output_dir.rename(folder / "moved")
        self.run = mmdata.load_run(self.folder)


@pytest.fixture(scope="module")
def encoded(tiny_vlm, tmp_path_factory):
    settings = {"size": TILE, "max_image_size": TILE, "image_seq_len": 1}
    transform = {"mesh_tokens": 2, "processor_kwargs": settings}
    keys = {"mesh_transform": SAMPLED, "new_system_prompt": "Be ${brief}."}
    return Trained(tmp_path_factory.mktemp("encoded"), tiny_vlm, keys, transform=transform)


@pytest.fixture(scope="module")
def rendered(tiny_vlm, tmp_path_factory):
    views = {"_component_": "mmdata.transforms.RenderViews", "views": 2, "size": 16, "field": "heat"}
    return Trained(
        tmp_path_factory.mktemp("rendered"), tiny_vlm, {"mesh_transform": views}, mesh_encoder=None
    )


@pytest.mark.parametrize("kind", ["encoded", "rendered"])
@pytest.mark.hub
def test_a_moved_run_has_the_weights_and_preprocessing_of_training(kind, request, rows_file):
    trained = request.getfixturevalue(kind)
    run, prompts = trained.run, prompts_of(rows_file)
    assert_same_weights(run.model, trained.model)
    assert_same([run._answerer.prompt(run._chat(prompt)) for prompt in prompts], trained.samples)
    assert run.generate(prompts) == trained.answers
    assert len(set(trained.answers)) > 2


def test_ask_command_in_a_fresh_process(encoded, rows_file):
    words = ["ask", encoded.folder / "final", "--image", "red.png", "--mesh", "long.ply", "Both?"]
    done = subprocess.run(
        [sys.executable, "-m", "mmdata", *words], cwd=rows_file.parent, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, encoded.answers[0] + "\n"), done.stderr


def test_batches_equal_one_at_a_time_with_beams_and_random_meshes(encoded, rows_file, monkeypatch):
    run, prompts = encoded.run, prompts_of(rows_file)
    monkeypatch.setattr(run, "mesh_transform", transforms.SamplePoints(2))
    alone = {beams: [run.ask(**prompt, num_beams=beams) for prompt in prompts] for beams in (1, 3)}
    assert {beams: run.generate(iter(prompts), batch_size=3, num_beams=beams) for beams in alone} == alone
    assert alone[1] != alone[3]


def test_prompts_may_be_texts_or_conversations(encoded):
    turns = [Message("user", "Neither?")]
    prompts = [
        "Neither?",
        turns,
        [Message("system", "Be ${brief}."), *turns],
        [Message("system", "No!"), *turns],
    ]
    assert [answer == encoded.answers[3] for answer in encoded.run.generate(prompts)] == [True] * 3 + [False]
    assert len(turns) == 1


def test_prompts_may_be_openai_messages(encoded, rows_file, monkeypatch):
    monkeypatch.chdir(rows_file.parent)
    url = "data:image/png;base64," + base64.b64encode((rows_file.parent / "blue.png").read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Colour?"}]
    prompts = [
        {"messages": [{"role": "user", "content": "Both?"}], "images": ["red.png"], "meshes": ["long.ply"]},
        [{"role": "user", "content": parts}],
        [{"role": "user", "content": [{"type": "mesh", "path": "short.ply"}, "Cells?"]}],
        {"messages": [{"role": "user", "content": "Neither?"}], "tools": []},
    ]
    assert encoded.run.generate(prompts) == encoded.answers[:4]


@pytest.mark.parametrize(
    ("prompts", "settings", "reason"),
    [
        ("Why?", {}, "a list of prompts"),
        (["Why?", " "], {}, "row 1: a prompt needs a text"),
        ([{"question": "Q", "images": []}], {}, "Did you mean 'image'"),
        (["Q", {"question": "Q", "mesh": "absent.stl"}], {}, "row 1, file .*absent.stl.*no such file"),
        (["Q", {"question": "Q", "mesh": mmdata.Mesh([[0, 0, 0]])}], {}, "row 1: .* no point field 'heat'"),
        ([[Message("user", "Q"), Message("assistant", "A")]], {}, "not the assistant's"),
        ([{"role": "user", "content": "Q"}], {}, "a list of conversations"),
        (
            [[{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]],
            {},
            "not the assistant's",
        ),
        ([{"messages": [{"role": "user", "content": "Q"}], "tool": []}], {}, "Did you mean 'tools'"),
        (["Q", [{"role": "usr", "content": "Q"}]], {}, "row 1.*Did you mean 'user'"),
        ([7], {}, "a list of messages"),
        (["Q"], {"batch_size": 0}, "at least 1"),
        (["Q"], {"max_new_tokens": 0}, "at least 1"),
        (["Q"], {"beams": 2}, "Did you mean 'num_beams'"),
        (["Q"], {"num_beams": 2, "num_return_sequences": 2}, "one text"),
    ],
)
def test_bad_prompts_are_named(encoded, prompts, settings, reason):
    with pytest.raises(DataError, match=reason):
        encoded.run.generate(prompts, **settings)


def test_a_run_without_an_encoder_loads_in_plain_peft(rendered, tiny_vlm, rows_file):
    folder = rendered.folder / "final"
    model = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(tiny_vlm), folder)
    processor = AutoProcessor.from_pretrained(folder)
    image = {"type": "image", "image": mmdata.load_image(rows_file.parent / "blue.png")}
    chat = [{"role": "user", "content": [image, {"type": "text", "text": "Colour?"}]}]
    inputs = processor.apply_chat_template(
        chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    tokens = model.generate(**inputs, max_new_tokens=3)[0, -3:]
    assert processor.decode(tokens, skip_special_tokens=True).strip() == rendered.answers[1]


def test_a_mesh_that_no_encoder_would_read_is_refused(rendered, monkeypatch):
    monkeypatch.setattr(rendered.run, "mesh_transform", None)
    with pytest.raises(DataError, match="has no mesh encoder"):
        rendered.run.ask("Q", mesh=strip(2))
