"""What a model sees of images and of cells."""

import pytest
from boxfleet import Image, ToolResult

from client.support import png, show_png
from harness.util import b64

SMALL = png(3, 2)


@pytest.mark.parametrize("data", [SMALL, png(900, 800)], ids=["inline", "blob"])
def test_an_image_is_read_as_an_image_whatever_its_name(session, data):
    for arguments in ({"path": "/tmp/shot"}, {"path": "a.PNG", "limit": 1}):
        session.files.write(arguments["path"], data)
        answer = session.tools().call("read", arguments)
        [image] = answer.images
        assert (image.data, answer.is_error) == (data, False)
        assert answer.text == f"[image/png, {image.width} x {image.height} pixels]"


def test_an_image_that_a_model_would_reject_is_explained(session):
    def read(name, data):
        session.files.write(name, data)
        answer = session.tools().call("read", {"path": name})
        assert not answer.images
        return answer.text

    assert "too large to show: make a smaller" in read("large.png", png(2000, 2000))
    assert "not a complete PNG" in read("cut.png", SMALL[:-5])
    assert "8000 pixels" in read("wide.png", png(8001, 1))
    assert read("text.png", "only text") == "only text"


def test_cells_run_in_order_and_show_their_figures(session):
    cells = [
        "import time; time.sleep(0.2); x = 6",
        f"print('a')\n{show_png(SMALL)}\n{show_png(b'junk')}\nx * 7",
        "1 / 0",
        "'y' * 100_000",
        "import os; os._exit(3)",
    ]
    quiet, shown, failed, long, died = session.tools().call_all(
        ("code", {"code": c}) for c in cells
    )
    assert quiet.text == "[no output]" and [image.data for image in shown.images] == [SMALL]
    printed, caption, refusal, value = shown.text.splitlines()
    assert (printed, caption, value) == ("a", "[image/png, 3 x 2 pixels]", "42")
    assert "not shown" in refusal
    assert failed.is_error and failed.text.endswith("ZeroDivisionError: division by zero")
    assert len(long.text) < 31_000 and "[... cut ...]" in long.text
    assert died.is_error and "variables and imports of earlier cells are gone" in died.text


def test_messages_carry_images_in_each_providers_format(session):
    results = [
        ToolResult("no", True),
        ToolResult("see", False, None, (Image("image/png", 3, 2, SMALL),)),
    ]
    [message] = session.tools().messages(["a", "b"], results)
    source = {"type": "base64", "media_type": "image/png", "data": b64(SMALL)}
    blocks = [{"type": "text", "text": "see"}, {"type": "image", "source": source}]
    assert message["role"] == "user" and message["content"] == [
        {"type": "tool_result", "tool_use_id": "a", "content": "no", "is_error": True},
        {"type": "tool_result", "tool_use_id": "b", "content": blocks, "is_error": False},
    ]
    *answers, shown = session.tools().messages(["a", "b"], results, "openai")
    assert answers == [
        {"role": "tool", "tool_call_id": "a", "content": "no"},
        {"role": "tool", "tool_call_id": "b", "content": "see"},
    ]
    url = f"data:image/png;base64,{b64(SMALL)}"
    assert shown["role"] == "user"
    assert shown["content"][1:] == [{"type": "image_url", "image_url": {"url": url}}]
    assert session.tools().messages(["a"], results[:1], "openai") == answers[:1]


@pytest.mark.parametrize(("size", "fitting"), [(10, 20), (3_000_000, 5)])
def test_the_images_of_one_reply_are_bounded(session, size, fitting):
    result = ToolResult("see", False, None, (Image("image/png", 1, 1, bytes(size)),))
    [message] = session.tools().messages(map(str, range(21)), [result] * 21)
    contents = [block["content"] for block in message["content"]]
    assert all(isinstance(content, list) for content in contents[:fitting])
    assert all("not shown" in content for content in contents[fitting:])
