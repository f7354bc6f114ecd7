"""What a tool call returns, and the messages that carry it in each provider's format."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from ._images import Budget, Image
from ._sources import encode
from .results import Result

Style = Literal["anthropic", "openai"]


@dataclass(frozen=True)
class ToolResult:
    """What to tell and show the model. `result` is the job's, or None if no job was sent."""

    text: str
    is_error: bool
    result: Result | None = None
    images: tuple[Image, ...] = ()


Answer = tuple[str, ToolResult]
"""The provider's id of a tool call, and its result."""


def check_style(style: str) -> None:
    if style not in ("anthropic", "openai"):
        raise ValueError(f'style must be "anthropic" or "openai", not {style!r}')


def build(answers: Iterable[Answer], style: Style) -> list[Any]:
    check_style(style)
    bounded = list(_within_budget(answers))
    return _anthropic(bounded) if style == "anthropic" else _openai(bounded)


def _within_budget(answers: Iterable[Answer]) -> Iterator[Answer]:
    budget = Budget()
    for id, answer in answers:
        shown = tuple(image for image in answer.images if budget.take(image))
        if hidden := len(answer.images) - len(shown):
            remark = f"[{hidden} of these images not shown: ask for fewer in one reply]"
            answer = replace(answer, text=f"{answer.text}\n{remark}", images=shown)
        yield id, answer


def _anthropic(answers: list[Answer]) -> list[Any]:
    def content(answer: ToolResult) -> str | list[Any]:
        sources = [
            {"type": "base64", "media_type": image.mime, "data": encode(image.data)}
            for image in answer.images
        ]
        blocks = [{"type": "image", "source": source} for source in sources]
        return [{"type": "text", "text": answer.text}, *blocks] if blocks else answer.text

    results = [
        {
            "type": "tool_result",
            "tool_use_id": id,
            "content": content(answer),
            "is_error": answer.is_error,
        }
        for id, answer in answers
    ]
    return [{"role": "user", "content": results}] if results else []


def _openai(answers: list[Answer]) -> list[Any]:
    """A tool message of Chat Completions holds only text, so a user message has the images."""
    messages: list[Any] = []
    parts: list[Any] = []
    for id, answer in answers:
        messages.append({"role": "tool", "tool_call_id": id, "content": answer.text})
        if answer.images:
            parts.append({"type": "text", "text": f"Images from the tool call {id}:"})
        for image in answer.images:
            url = f"data:{image.mime};base64,{encode(image.data)}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
    return [*messages, {"role": "user", "content": parts}] if parts else messages
