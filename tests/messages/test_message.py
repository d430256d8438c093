import pytest
from PIL import Image

from mmdata import DataError, Message, mask_messages, validate_messages
from tests.samples import strip


def chat(*roles):
    return [Message(role, "text") for role in roles]


def test_parts_are_given_by_kind():
    image, mesh = Image.new("RGB", (1, 1)), strip(1)
    parts = [("text", "a"), ("image", image), ("mesh", mesh), ("text", "b")]
    message = Message("user", [{"type": kind, "content": content} for kind, content in parts])
    assert (message.text_content, message.get_media(), message.get_media("mesh")) == ("ab", [image], [mesh])
    assert message.contains_media
    content = "['a', <image: 1x1>, <mesh: 3 points>, 'b']"
    assert repr(message) == f"Message(role='user', content={content}, masked=False)"


def test_from_dict_keeps_flags_and_wraps_text():
    message = Message.from_dict({"role": "assistant", "content": "hi", "ipython": True, "eot": False})
    assert message.content == [{"type": "text", "content": "hi"}]
    assert (message.masked, message.ipython, message.eot, message.contains_media) == (
        False,
        True,
        False,
        False,
    )


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"role": "asistant", "content": "x"}, "Did you mean 'assistant'"),
        ({"role": "user"}, "has no 'content'"),
        ({"role": "user", "content": None}, "not NoneType"),
        ({"role": "user", "content": [{"type": "text", "text": "x"}]}, "with 'type' and 'content'"),
        ({"role": "user", "content": [{"type": "video", "content": "x"}]}, "unknown part type 'video'"),
        ({"role": "user", "content": [{"type": "text", "content": 4}]}, "must hold a string"),
        ({"role": "user", "content": [{"type": "mesh", "content": "a.ply"}]}, "must hold a Mesh"),
        ({"role": "user", "content": "x", "ipython": True}, "tool call"),
    ],
)
def test_bad_messages_are_refused(arguments, reason):
    with pytest.raises(DataError, match=reason):
        Message.from_dict(arguments)


@pytest.mark.parametrize(
    ("strategy", "masked"),
    [
        ("train_on_assistant", [True, True, False, True, False]),
        ("train_on_last", [True, True, True, True, False]),
        ("train_on_all", [True, False, False, False, False]),
    ],
)
def test_masking_strategies(strategy, masked):
    messages = chat("system", "user", "assistant", "ipython", "assistant")
    validate_messages(messages)
    mask_messages(messages, strategy)
    assert [message.masked for message in messages] == masked


@pytest.mark.parametrize(
    ("roles", "reason"),
    [
        (["user"], "at least 2"),
        (["system", "assistant"], "message 1 is from the assistant"),
        (["user", "assistant", "assistant"], "message 2 is from the assistant"),
        (["user", "user"], "messages 0 and 1"),
        (["user", "system"], "may only come first"),
    ],
)
def test_conversations_out_of_order_are_refused(roles, reason):
    with pytest.raises(DataError, match=reason):
        validate_messages(chat(*roles))


def test_reasoning_is_kept_beside_the_content_of_an_answer():
    message = Message.from_dict({"role": "assistant", "content": "a", "reasoning": "r"})
    assert (message.text_content, message.reasoning) == ("a", "r")
    assert message != Message("assistant", "a")
    assert repr(message) == "Message(role='assistant', content=['a'], masked=False, reasoning='r')"
    for role, reasoning in (("user", "r"), ("assistant", ["r"])):
        with pytest.raises(DataError, match="reasoning"):
            Message(role, "a", reasoning=reasoning)
