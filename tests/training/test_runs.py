import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForImageTextToText, AutoProcessor

import mmdata
from mmdata import DataError, Message, StoreError, transforms
from mmdata.training.components import instantiate
from mmdata.training.data import build_transform
from mmdata.training.generation import Answerer
from mmdata.training.preprocessing import save_preprocessing
from mmdata.training.run_folder import writing_run
from mmdata.training.weights import save_weights
from tests.samples import COLUMN_MAP, assert_same, bytes_transform, strip, write_rows_with_media
from tests.training.runs_support import (
    assert_same_weights,
    make_config,
    save_smallest_model,
    section,
    write_run,
)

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
        answerer = Answerer(transform, config.mesh_encoder.fields if config.mesh_encoder else [])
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


@pytest.mark.parametrize(
    ("prompts", "settings", "reason"),
    [
        ("Why?", {}, "a list of prompts"),
        (["Why?", " "], {}, "row 1: a prompt needs a text"),
        ([{"question": "Q", "images": []}], {}, "Did you mean 'image'"),
        (["Q", {"question": "Q", "mesh": "absent.stl"}], {}, "row 1, file .*absent.stl.*no such file"),
        (["Q", {"question": "Q", "mesh": mmdata.Mesh([[0, 0, 0]])}], {}, "row 1: .* no point field 'heat'"),
        ([[Message("user", "Q"), Message("assistant", "A")]], {}, "not the assistant's"),
        ([[{"role": "user", "content": "Q"}]], {}, "a list of Message"),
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


@pytest.fixture
def small(tmp_path, rows_file):
    model = save_smallest_model(tmp_path / "model")

    def config(name="run", dataset=(), **keys):
        rows = section(rows_file, column_map=COLUMN_MAP | {"image": None}, **dict(dataset))
        return make_config(model, rows_file, name, dataset=rows, **keys)

    return config


@pytest.mark.parametrize("second", [{}, {"lora": None}, {"lora": None, "freeze": ["language_model"]}])
def test_a_run_outlives_the_whole_model_that_it_started_from(small, second):
    write_run(one := small("one", lora=None))
    model = write_run(two := small("two", init_from=str(one.output_dir), **second))
    shutil.rmtree(one.output_dir)
    shutil.rmtree(one.model)
    assert_same_weights(mmdata.load_run(two.output_dir).model, model)
    assert len(list(two.output_dir.rglob("model.safetensors"))) == 1
    with pytest.raises(DataError, match="takes no base model"):
        mmdata.load_run(two.output_dir, base_model="other")


@pytest.mark.parametrize("keys", [{}, {"lora": None, "freeze": ["language_model"]}])
def test_a_moved_base_model_can_be_named_and_another_is_refused(small, tmp_path, keys):
    model = write_run(config := small(**keys))
    write_run(other := small("other", lora=None))
    moved = Path(config.model).rename(tmp_path / "elsewhere")
    with pytest.raises(DataError, match=r"no base model at .* --base-model"):
        mmdata.load_run(config.output_dir)
    assert_same_weights(mmdata.load_run(config.output_dir, base_model=moved).model, model)
    with pytest.raises(StoreError, match="trained on another base model"):
        mmdata.load_run(config.output_dir, base_model=other.output_dir / "final")


def test_a_checkpoint_loads_without_its_optimizer_and_holds_no_token(small):
    model = write_run(config := small(training=small().training | {"hub_token": "hf_secret"}))
    transform = build_transform(config)
    with writing_run(
        config, transform, instantiate(config.dataset, transform), name="checkpoint-2"
    ) as folder:
        save_weights(model, folder)
        (folder / "optimizer.pt").touch()
    (config.output_dir / "checkpoint-2" / "optimizer.pt").unlink()
    assert_same_weights(mmdata.load_run(config.output_dir / "checkpoint-2").model, model)
    assert "hf_secret" not in (config.output_dir / "final" / "run.json").read_text()


def test_an_encoder_that_never_trained_is_pointed_out(small):
    write_run(config := small(), change=lambda model: model)
    with pytest.warns(UserWarning, match="never changed"):
        mmdata.load_run(config.output_dir).ask("Q", mesh=strip(2))


def edit_json(file, key, value):
    holder = values = json.loads(file.read_text())
    *path, last = key.split("/")
    for step in path:
        holder = holder[step]
    holder[last] = value
    file.write_text(json.dumps(values))
    if file.name == "adapter_config.json":  # Whoever writes a run also writes its checksums.
        edit_json(file.with_name("run.json"), "needs", {})


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("run.json", "preprocessing/mesh_transform", {"_component_": "my_code.Part"}),
        ("run.json", "preprocessing/mesh_transform", {"_component_": "mmdata.training.run.os.getcwd"}),
        ("run.json", "preprocessing/mesh_transform", {"_component_": "mmdata.transforms.Crop.mro"}),
        ("run.json", "preprocessing/mesh_transform", {"_component_": "mmdata.verify", "path": "."}),
        (
            "run.json",
            "preprocessing/mesh_transform",
            SAMPLED | {"transforms": [{"_component_": "my_code.Part"}]},
        ),
        ("run.json", "preprocessing/transform/_component_", "my_code.Part"),
        ("run.json", "preprocessing/transform/template_kwargs", {"a": {"_component_": "my_code.Part"}}),
        ("run.json", "config/mesh_encoder/_component_", "my_code.Part"),
        ("run.json", "config/mesh_encoder/width", {"_component_": "my_code.Part"}),
        ("adapter_config.json", "megatron_config", {"num_layers": 1}),
        ("../../model/config.json", "attn_implementation", "./my_code"),
    ],
)
def test_code_that_a_run_names_is_not_imported(small, tmp_path, monkeypatch, file, key, value):
    (tmp_path / "my_code.py").write_text("raise AssertionError('imported')")
    monkeypatch.chdir(tmp_path)
    write_run(config := small())
    edit_json(config.output_dir / "final" / file, key, value)
    with pytest.raises(DataError, match=r"names the code .* --trust-code"):
        mmdata.load_run(config.output_dir)


def test_trusted_code_is_used(small):
    jitter = {"_component_": "transforms.jitter.Jitter", "sigma": 0.5}
    encoder = {"_component_": "tests.training.test_assembly.MeanEncoder", "gain": 2.0}
    model = write_run(config := small(dataset={"mesh_transform": jitter}, mesh_encoder=encoder))
    run = mmdata.load_run(config.output_dir, trust_code=True)
    assert (run.mesh_transform.sigma, run.model.mesh_encoder.gain) == (0.5, 2.0)
    assert_same_weights(run.model, model)


def test_each_damaged_or_missing_file_is_a_store_error(small):
    write_run(config := small())
    files = sorted((config.output_dir / "final").iterdir())
    assert len(files) == 8
    for file in files:
        whole = file.read_bytes()
        damaged = [whole[: len(whole) // 2], b"", b"[]", b"{}", whole[:-1] + bytes([whole[-1] ^ 1])]
        for content in [None, *damaged]:
            file.unlink() if content is None else file.write_bytes(content)
            with pytest.raises(StoreError):
                mmdata.load_run(config.output_dir)
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("version", 2, "format version 2, .* upgrade mmdata"),
        ("format", "other", "not written by mmdata train"),
        ("needs", [], "'needs' is missing or of the wrong type"),
        ("preprocessing/system_prompt", 3, "'system_prompt' is missing or of the wrong type"),
        ("config/model", None, "is damaged"),
    ],
)
def test_a_record_that_cannot_be_read_is_refused(small, key, value, reason):
    write_run(config := small())
    edit_json(config.output_dir / "final" / "run.json", key, value)
    with pytest.raises(StoreError, match=reason):
        mmdata.load_run(config.output_dir)


def recorded(small, *parts):
    """What is kept of datasets that a builder made, with none of their arguments in the config."""
    chat = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    datasets = [
        mmdata.multimodal_chat_dataset(
            bytes_transform,
            source=[{"conversations": [{"role": "system", "content": text}, *chat]} for text in systems],
            mesh_transform=mesh_transform,
        )
        for systems, mesh_transform in parts
    ]
    config = small(transform={"_component_": "tests.samples.bytes_transform"})
    return save_preprocessing(config, bytes_transform, mmdata.ConcatDataset(datasets), None)


def test_each_mesh_transform_of_ours_is_recorded_from_the_dataset(small):
    stats = {"heat": {"mean": torch.tensor([1.0, 2.0]), "std": 3}, "token": {"mean": 0, "std": 1}}
    steps = [
        *(transforms.Compact(), transforms.Normalize(), transforms.Reorder(keep_ids=True)),
        *(transforms.SelectFields(["heat"]), transforms.StandardizeFields(stats, fields=["heat"])),
        *(transforms.Crop([0, 0, 0], [1, 2, torch.inf]), transforms.RandomRotate([1, 1, 0], 20, fixed=["a"])),
        *(
            transforms.SampleCells(3),
            transforms.SampleFarthestPoints(4, 1),
            transforms.SamplePoints(5, 2, True),
        ),
        *(transforms.MeshToText(9, [0, 1]), transforms.RenderViews([[1, 2]], field="a", value_range=[0, 1])),
    ]
    original = transforms.Compose(steps)
    assert {type(each).__name__ for each in [original, *steps]} == set(transforms.__all__)
    kept = recorded(small, ("aa", original), ("a", None))
    assert (instantiate(json.loads(json.dumps(kept.mesh_transform))), kept.system_prompt) == (original, "a")


def test_preprocessing_that_varies_or_cannot_be_named_is_not_guessed(small):
    assert recorded(small, ("aab", None)).system_prompt is None
    assert not recorded(
        small, ("a", transforms.Compact()), ("a", transforms.Normalize())
    ).mesh_transform_known
    assert not recorded(small, ("a", lambda mesh: mesh)).mesh_transform_known
    write_run(config := small())
    edit_json(config.output_dir / "final" / "run.json", "preprocessing/mesh_transform_known", False)
    with pytest.raises(DataError, match="could not record its mesh transform"):
        mmdata.load_run(config.output_dir).ask("Q", mesh=strip(2))
