import functools
import http.server
import json
import os
import subprocess
import sys
import threading
import types

import datasets
import numpy as np
import pytest
import torch
from PIL import Image

from mmdata import HuggingFaceTransform, multimodal_instruct_dataset, prepare
from mmdata.store.building.changes import inputs
from mmdata.store.building.changes.fingerprint import fingerprint
from mmdata.transforms import SampleCells
from tests.samples import BLUE, COLUMN_MAP, RED, assert_same, bytes_transform, strip, write_jsonl, write_ply
from tests.store.building.prepare_support import Squares, samples_of, take_log

ROWS = [{"input": "q", "output": "a"}]


@pytest.fixture
def builds(tmp_path, capsys):
    """Prepare, check that the store has the dataset's samples, and tell whether anything was built."""

    def run(dataset):
        stored = prepare(dataset, tmp_path / "store")
        assert_same(list(stored), list(dataset))
        return "is up to date" not in capsys.readouterr().err

    return run


def with_pixels(sample):
    images = [image for message in sample["messages"] for image in message.get_media()]
    return {**bytes_transform(sample), "colours": [image.getpixel((0, 0)) for image in images]}


def digest_of_source(source, **given):
    namespace = {"__name__": "users_module", **given}
    exec(source, namespace)
    result = fingerprint(namespace["f"])
    assert result.obstacle is None
    return result.digest


@pytest.mark.parametrize(
    "source",
    [
        "def f(x): return x + {}",
        "def f(x, k={}): return x + k",
        "def f(x, *, k={}): return x + k",
        "K = {}\ndef f(x): return [x + K for _ in x]",
        "def g(): return {}\ndef f(x): return g() + f(x)",
        "f = (lambda k: lambda x: x + k)({})",
        "import functools\nf = functools.partial(max, {})",
        "import functools\n@functools.cache\ndef f(x): return {}",
        "import torch\n@torch.no_grad()\ndef f(x): return {}",
        "import numba\n@numba.njit\ndef f(x): return {}",
        "import re\nP = re.compile('a{}')\ndef f(x): return P.match(x)",
        "import numpy\nA = numpy.zeros(9999); A[5000] = {}\ndef f(x): return A",
        "import torch\nf = torch.nn.Linear(1, 1, bias=False); f.weight.data[:] = {}",
        "class A:\n def g(self): return {}\nclass B(A): pass\nf = B().g",
        "class A:\n k = {}\nf = A()",
        "class A:\n @property\n def k(self): return {}\nf = A()",
        "class A:\n @staticmethod\n def k(): return {}\nf = A()",
        "class A: __slots__ = 'k',\nf = A(); f.k = {}",
        "class A:\n def __getstate__(self): return None\nf = A(); f.k = {}",
        "import abc\nclass A(abc.ABC):\n def g(self): return {}\nf = A()",
        "import dataclasses as d\n@d.dataclass\nclass A: k: list = d.field(default_factory=list)\nf = A({})",
        "import enum\nclass E(enum.Enum): A = {}\nf = E.A",
        "import typing\nclass N(typing.NamedTuple): k: int\nf = N({})",
        "import collections\nf = collections.defaultdict(lambda: {})",
        "f = {{'a', 'b', ({},)}}",
        "class L(list): pass\nf = L([{}])",
        "import collections\nclass D(collections.deque): pass\nf = D([{}])",
        "class S(set): pass\nf = S(['a', 'b', {}])",
        "import numpy\nf = numpy.random.default_rng({})",
        "import pandas\nf = pandas.DataFrame({{'k': [{}], 't': [pandas.Timestamp(0)]}})",
        "import pydantic\nclass f(pydantic.BaseModel): k: int = {}",
        "import dataclasses as d\nk = (x for x in '')\n@d.dataclass\nclass A: k: int;eval: int\nf = A({}, 0)",
        "K = {}\ndef f():\n class A: k = K\n return A",
        "def eval(x): return {}\ndef f(x): return eval(x)",
        "f = {{1: {}}}.get",
        "def f(): return f.k\nf.k = {}",
        "import types\nm = types.ModuleType('m'); m.k = {}; m.g = (x for x in 'a')\ndef f(): return m.k",
        "import os\nos.environ['MMDATA_TEST_K'] = '{}'\ndef f(): return os.getenv('MMDATA_TEST_K')",
    ],
)
def test_every_way_that_code_holds_a_value_counts(source, monkeypatch):
    monkeypatch.setenv("MMDATA_TEST_K", "")
    assert digest_of_source(source.format(1)) == digest_of_source("# moved\n\n" + source.format(1))
    assert digest_of_source(source.format(1)) != digest_of_source(source.format(2))


def test_a_module_imported_inside_a_function_counts(monkeypatch):
    monkeypatch.setitem(sys.modules, "users_settings", module := types.ModuleType("users_settings"))
    digests = set()
    for module.K in (1, 1, 2):
        digests.add(digest_of_source("def f():\n from users_settings import K\n return K"))
    assert len(digests) == 2


def test_values_that_print_or_compare_alike_differ():
    values = [1, 1.0, True, "1", b"1", [1], (1,), {1}, {1: None}, [[1], []], [[], [1]], ["a", "b"], ["ab"]]
    values += [
        np.ones(2),
        np.ones((1, 2)),
        np.ones(2, "f4"),
        torch.ones(2),
        torch.ones(0),
        strip(1),
        strip(2),
    ]
    values += [Image.new("RGB", (1, 1), RED), Image.new("RGB", (1, 1), BLUE), np.float32(1)]
    assert len({fingerprint(value).digest for value in values} - {None}) == len(values)


def test_a_cached_property_that_is_filled_in_changes_no_digest():
    dataset = multimodal_instruct_dataset(bytes_transform, source=ROWS)
    before = fingerprint(dataset).digest
    assert dataset.skipped == []
    assert fingerprint(dataset).digest == before is not None


def test_no_op_builds_no_sample_and_writes_no_file(tmp_path):
    store, dataset = tmp_path / "store", Squares(3, log := tmp_path / "log")
    prepare(dataset, store)
    take_log(log)
    before = {file: file.stat().st_ctime_ns for file in store.rglob("*") if file.is_file()}
    assert_same(list(prepare(dataset, store, num_workers=2)), samples_of(Squares(3)))
    assert take_log(log) == []
    assert {file: file.stat().st_ctime_ns for file in store.rglob("*") if file.is_file()} == before


def test_fingerprint_is_the_same_in_another_process(tiny_vlm, rows_file, vlm_transform):
    script = f"""
from mmdata import HuggingFaceTransform, multimodal_instruct_dataset
from mmdata.store.building.changes.fingerprint import fingerprint
transform = HuggingFaceTransform({str(tiny_vlm)!r}, mesh_tokens=3)
dataset = multimodal_instruct_dataset(transform, source={str(rows_file)!r}, column_map={COLUMN_MAP})
print(fingerprint(dataset).digest)
"""
    transform = HuggingFaceTransform(str(tiny_vlm), mesh_tokens=3)
    dataset = multimodal_instruct_dataset(transform, source=rows_file, column_map=COLUMN_MAP)
    list(dataset)
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True).strip()
        == fingerprint(dataset).digest
    )


def test_tokenizer_template_image_settings_and_back_end_count(tiny_vlm):
    from transformers import AutoProcessor

    def digest(edit=lambda processor: None, **options):
        edit(processor := AutoProcessor.from_pretrained(tiny_vlm, **options))
        return fingerprint(HuggingFaceTransform(processor)).digest

    digests = [
        digest(),
        digest(backend="pil"),
        digest(lambda processor: processor.tokenizer.add_tokens(["mmdata"])),
        digest(lambda processor: setattr(processor, "chat_template", "Hi " + processor.chat_template)),
        digest(lambda processor: setattr(processor.image_processor, "image_mean", [0.1] * 3)),
    ]
    assert len(set(digests) - {None}) == 5
    assert digest() == digests[0]


@pytest.mark.parametrize("settling_ns", [0, inputs._SETTLING_NS])
def test_rows_media_and_settings_count_and_a_touch_does_not(rows_file, builds, monkeypatch, settling_ns):
    monkeypatch.setattr(inputs, "_SETTLING_NS", settling_ns)

    def dataset(**options):
        return multimodal_instruct_dataset(with_pixels, source=rows_file, column_map=COLUMN_MAP, **options)

    assert builds(dataset())
    for file in rows_file.parent.iterdir():
        file.touch()
    assert not builds(dataset())
    mesh_file = rows_file.with_name("short.ply")
    times = mesh_file.stat()
    mesh_file.write_text(mesh_file.read_text().replace("3.0", "7.0"))
    os.utime(mesh_file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert builds(dataset())
    Image.new("RGB", (40, 20), BLUE).save(rows_file.with_name("red.png"))
    assert builds(dataset())
    rows_file.write_text(rows_file.read_text().replace("No.", "So."))
    assert builds(dataset())
    assert builds(dataset(mesh_transform=SampleCells(2, seed=1)))
    assert builds(dataset(mesh_transform=SampleCells(2, seed=2)))
    assert not builds(dataset(mesh_transform=SampleCells(2, seed=2)))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_side_file_counts_when_it_appears_or_changes(tmp_path, builds):
    (tmp_path / "a.obj").write_text("mtllib a.mtl\nusemtl m\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    dataset = multimodal_instruct_dataset(
        bytes_transform, source=[{**ROWS[0], "mesh": str(tmp_path / "a.obj")}]
    )
    assert (builds(dataset), builds(dataset)) == (True, False)
    for colour in ("1 0 0", "0 1 0"):
        (tmp_path / "a.mtl").write_text(f"newmtl m\nKd {colour}\n")
        assert (builds(dataset), builds(dataset)) == (True, False)


@pytest.mark.parametrize("huge_bytes", [0, 1 << 20])
def test_a_mesh_folder_counts_whether_it_is_copied_or_referred_to(tmp_path, builds, monkeypatch, huge_bytes):
    monkeypatch.setattr("mmdata.store.building.media.row_media.HUGE_MESH_BYTES", huge_bytes)
    dataset = multimodal_instruct_dataset(bytes_transform, source=[{**ROWS[0], "mesh": str(tmp_path / "m")}])
    for n_cells in (2, 3):
        strip(n_cells).save(tmp_path / "m")
        assert (builds(dataset), builds(dataset)) == (True, False)
    (tmp_path / "m" / "points.memmap").touch()
    # A reader knows a folder that the store refers to by its times.
    assert builds(dataset) == (huge_bytes == 0)


def test_a_relative_path_that_comes_to_name_another_file_counts(tmp_path, builds, monkeypatch):
    for name in ("data", "here", "there", "empty"):
        (tmp_path / name).mkdir()
    source = write_jsonl(tmp_path / "data" / "rows.jsonl", [{**ROWS[0], "mesh": "m.ply"}])
    dataset = multimodal_instruct_dataset(bytes_transform, source=source)
    for n_cells, (cwd, folder) in enumerate([("here", "here"), ("there", "there"), ("there", "data")], 1):
        monkeypatch.chdir(tmp_path / cwd)
        write_ply(tmp_path / folder / "m.ply", strip(n_cells))
        assert (builds(dataset), builds(dataset)) == (True, False)
    monkeypatch.chdir(tmp_path / "empty")
    assert not builds(dataset)


def test_a_file_that_a_transform_reads_counts_even_through_a_cache(tmp_path, builds):
    read = functools.cache(lambda: json.loads((tmp_path / "k.py").read_text()))
    dataset = multimodal_instruct_dataset(
        lambda sample: {**bytes_transform(sample), "k": read()}, source=ROWS
    )
    for text in "12":
        (tmp_path / "k.py").write_text(text)
        assert (builds(dataset), builds(dataset)) == (True, False)


def test_datasets_objects_count_by_their_rows(tmp_path, builds):
    for answer in "ab":
        table = datasets.Dataset.from_list([{"input": "q", "output": answer}])
        dataset = multimodal_instruct_dataset(bytes_transform, source=table)
        assert (builds(dataset), builds(dataset)) == (True, False)


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, sample):
        return bytes_transform(sample)


class Declared(Locked):
    def mmdata_fingerprint(self):
        return "version 1"


def test_what_cannot_be_fingerprinted_is_rebuilt_with_a_warning_unless_it_declares_itself(builds):
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"cannot be fingerprinted \(Locked: .*lock"):
            assert builds(multimodal_instruct_dataset(Locked(), source=ROWS))
    assert [builds(multimodal_instruct_dataset(Declared(), source=ROWS)) for _ in range(2)] == [True, False]


def test_a_transform_that_fills_a_cache_is_still_the_same(tmp_path, capsys):
    calls = []
    dataset = multimodal_instruct_dataset(
        lambda sample: calls.append(1) or bytes_transform(sample), source=ROWS
    )
    prepare(dataset, tmp_path)
    n_calls = len(calls)
    prepare(dataset, tmp_path)
    assert len(calls) == n_calls


def test_a_download_counts_as_fixed_unless_forced(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        rows = [{**ROWS[0], "image": f"http://127.0.0.1:{server.server_port}/a.png"}]
        try:
            for colour, force, stored in ((RED, False, RED), (BLUE, False, RED), (BLUE, True, BLUE)):
                Image.new("RGB", (2, 2), colour).save(tmp_path / "a.png")
                dataset = multimodal_instruct_dataset(with_pixels, source=rows)
                assert prepare(dataset, tmp_path / "store", force=force)[0]["colours"] == [stored]
        finally:
            server.shutdown()
