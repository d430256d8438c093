import pytest
import yaml

from mmdata import prepare
from tests.augmenting import dim, noise, questions, transform_of
from tests.report.support import pair
from tests.samples import write_jsonl


@pytest.fixture
def rows(tmp_path):
    noise(12, 8).save(tmp_path / "a.png")
    return write_jsonl(tmp_path / "rows.jsonl", [pair("plain"), pair("seen", image="a.png")])


def test_an_image_transform_changes_no_figure_of_the_files(inspect, write_config, rows):
    plain = inspect(write_config(rows), "--json")
    crop = {"_component_": "torchvision.transforms.v2.RandomResizedCrop", "size": 4}
    cropped = inspect(write_config(rows, {"image_transform": crop}), "--json")
    assert (cropped.status, cropped.json["splits"]) == (0, plain.json["splits"])


def test_a_bad_result_is_a_problem_of_the_training_rows_alone(inspect, write_config, rows):
    config = write_config(rows, {"image_transform": {"_component_": "torchvision.transforms.ToTensor"}})
    values = yaml.safe_load(config.read_text())
    config.write_text(yaml.safe_dump(values | {"eval_dataset": "${dataset}"}))
    outcome = inspect(config, "--json")
    assert outcome.remarks("problems") == {"image_transform_failed": [(1, None, None)]}


def test_a_store_that_needs_an_image_transform_is_one_problem(inspect, tmp_path):
    prepare(questions(transform_of("qwen2_vl"), [noise(16, 16)] * 3, image_transform=dim), tmp_path / "store")
    outcome = inspect("store", "--json")
    assert outcome.remarks("problems") == {"bad_store": [(None, None, None)]}
    assert "image_transform=" in outcome.out
