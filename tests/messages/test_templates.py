import pytest
from PIL import Image

import mmdata
from mmdata import DataError, Message, PromptTemplate, format_content_with_images

IMAGE = Image.new("RGB", (1, 1))


def test_template_wraps_a_role_and_keeps_media_and_flags():
    image = {"type": "image", "content": IMAGE}
    messages = [Message("user", [image], masked=True), Message("assistant", "A", ipython=True, eot=False)]
    question, answer = PromptTemplate({"user": ("Q: ", "")})(messages)
    assert question == Message("user", [{"type": "text", "content": "Q: "}, image], masked=True)
    assert (answer, messages[0].content) == (messages[1], [image])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("GrammarErrorCorrectionTemplate", "Correct this to standard English: Q\n---\nCorrected: A"),
        ("SummarizeTemplate", "Summarize this dialogue:\nQ\n---\nSummary:\nA"),
        ("QuestionAnswerTemplate", "Question: Q\n\nAnswer: A"),
        ("ChatMLTemplate", "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n"),
    ],
)
def test_presets(name, expected):
    messages = getattr(mmdata, name)()([Message("user", "Q"), Message("assistant", "A")])
    assert "".join(message.text_content for message in messages) == expected


def test_chatml_leaves_an_empty_last_answer_open():
    _, answer = mmdata.ChatMLTemplate()([Message("user", "Q"), Message("assistant", "")], inference=True)
    assert answer.text_content == "<|im_start|>assistant\n"


@pytest.mark.parametrize(
    ("template", "reason"), [({"usr": ("", "")}, "Did you mean 'user'"), ({"user": "Q:"}, "a pair")]
)
def test_bad_templates_are_refused(template, reason):
    with pytest.raises(DataError, match=reason):
        PromptTemplate(template)


def test_images_take_the_places_of_their_tags():
    images = [IMAGE, Image.new("RGB", (2, 2))]
    parts = format_content_with_images("<|i|>a <|i|>", image_tag="<|i|>", images=images)
    assert parts == [
        {"type": "image", "content": images[0]},
        {"type": "text", "content": "a "},
        {"type": "image", "content": images[1]},
    ]
    with pytest.raises(DataError, match=r"2 images, but 1 <i> tags"):
        format_content_with_images("<i>", image_tag="<i>", images=images)


def test_a_template_keeps_reasoning():
    template = PromptTemplate({"assistant": ("A: ", "")})
    assert template([Message("assistant", "a", reasoning="r")])[0].reasoning == "r"
