import html
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.report.support import pair
from tests.samples import write_jsonl

_MARKUP = '[bold red]:smile:{{7*7}}</p><script>x()</script><img src=x>"'
HOSTILE = f"\x1b[2J\x1b]0;x\x07\x9b\r\u202e{_MARKUP}\nProblem: forged"
SPELLED = rf"\x1b[2J\x1b]0;x\x07\x9b\r\u202e{_MARKUP}"

# The page forbids scripts, so one around it does the measuring, in a frame for each width.
MEASURING_PAGE = """<!doctype html><pre id="found"></pre>
<iframe src="page.html" width="1280" height="900"></iframe>
<iframe src="page.html" width="340" height="900"></iframe>
<script>
onload = () => {
  const measured = [...document.querySelectorAll("iframe")].map((frame) => {
    const [page, view] = [frame.contentDocument, frame.contentWindow];
    const all = (selector) => [...page.querySelectorAll(selector)];
    const looks = (selector) => view.getComputedStyle(page.querySelector(selector));
    return {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      columns: new Set(all(".example").map((card) => card.offsetLeft)).size,
      foreign: all("script, link, iframe, img:not([src^='data:'])").length,
      drawn: all("img").filter((image) => image.naturalWidth > 0).map((image) => image.alt),
      trained: all(".text .trained").map((span) => span.textContent),
      lines: [looks(".text .trained").textDecorationLine, looks(".text .masked").textDecorationLine],
      bars: all(".bars i").filter((bar) => bar.offsetHeight > 0).length,
      problems: all(".problem li").map((line) => line.innerText.replace(/\\s+/g, " ")),
    };
  });
  found.textContent = JSON.stringify(measured);
};
</script>"""


@pytest.fixture
def hostile_rows(rows_file):
    name = HOSTILE.replace("/", "") + ".png"
    shutil.copy(rows_file.with_name("red.png"), rows_file.with_name(name))
    rows = [
        pair("Which?", HOSTILE, image=name, mesh="long.ply", **{HOSTILE: 1}),
        pair("long" * 100, "Yes."),
        pair("Lost?", image="lost.png"),
        pair("Lost?", image=f"lost{HOSTILE}.png"),
    ]
    return write_jsonl(rows_file.with_name(HOSTILE.replace("/", "") + ".jsonl"), rows)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_text_stays_text_in_the_terminal(inspect, hostile_rows, monkeypatch, is_terminal):
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    output = inspect(hostile_rows).out
    plain = re.sub(r"\x1b\[\d+m", "", output)
    assert (plain != output) == is_terminal
    assert plain.replace("\n", "").isprintable()
    assert f"    TRAINED | assistant: {SPELLED}\\nProblem: forged\n" in plain
    assert re.findall("^Problem: .{13}", plain, re.MULTILINE) == ["Problem: there is no s"]


def test_json_keeps_the_text_and_holds_no_control_character(inspect, hostile_rows):
    outcome = inspect(hostile_rows, "--json", "--html", "page.html")
    assert outcome.out.isascii()
    assert outcome.out.replace("\n", "").isprintable()
    assert (
        "".join(outcome.json["splits"][0]["examples"][0]["texts"][""][1]["pieces"]) == f"assistant: {HOSTILE}"
    )


def test_trained_tokens_are_marked_without_colour(inspect, tiny_lm, tmp_path):
    output = inspect(write_jsonl(tmp_path / "rows.jsonl", [pair("Why?", "Because.")]), "--model", tiny_lm).out
    assert re.findall(r"TRAINED \| (.*)", output) == ["Because.<|im_end|>"]


@pytest.mark.parametrize("target", ["data/rows.jsonl", "absent/page.html"])
def test_a_page_that_should_not_be_written_is_refused_first(inspect, rows_file, target):
    before = rows_file.read_bytes()
    outcome = inspect(rows_file, "--html", target)
    assert (outcome.status, outcome.out, rows_file.read_bytes()) == (1, "", before)
    assert target in outcome.err


def test_the_page_in_a_browser_wide_and_narrow(inspect, hostile_rows, tiny_vlm, tmp_path):
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not on PATH")
    assert inspect(hostile_rows, "--model", tiny_vlm, "--html", "page.html").status == 1
    assert (tmp_path / "page.html").read_text(encoding="utf-8").replace("\n", "").isprintable()
    (tmp_path / "measure.html").write_text(MEASURING_PAGE)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        "--allow-file-access-from-files",
    ]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [chromium, *flags, "--dump-dom", (tmp_path / "measure.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    wide, narrow = json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', dom, re.DOTALL)[1]))

    assert (wide.pop("columns"), narrow.pop("columns")) == (2, 1)
    assert wide == narrow
    assert (wide["overflow"], wide["foreign"], wide["bars"]) == (0, 0, 2)
    assert wide["drawn"] == [SPELLED.replace("/", "") + "\nProblem: forged.png", "long.ply", "transformed"]
    assert wide["trained"] == [f"{SPELLED}\nProblem: forged<end_of_utterance>", " Yes.<end_of_utterance>"]
    assert wide["lines"] == ["underline", "none"]
    assert "row 2 column 'image' file data/lost.png" in wide["problems"][0]
