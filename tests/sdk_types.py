"""Checks a batch that muster sent against the types of the vendors' own SDKs, which must declare every field."""

import json
import sys
from pathlib import Path
from typing import Any

from anthropic.types.messages import batch_create_params as anthropic_batch
from openai.types import batch_create_params as openai_batch
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

BODIES: dict[str, Any] = {
    "/v1/chat/completions": CompletionCreateParamsNonStreaming,
    "/v1/responses": ResponseCreateParamsNonStreaming,
}


def plain(value: Any) -> Any:
    """Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {name: plain(field) for name, field in value.items()}
    return [plain(item) for item in value] if hasattr(value, "__iter__") and not isinstance(value, str) else value


def check(kind: Any, value: Any) -> None:
    adapter = TypeAdapter(kind)
    known = plain(adapter.validate_python(value))
    if known != value:
        sys.exit(f"{kind.__name__} does not declare all of this:\n{value}\nIt takes:\n{known}")


def main() -> None:
    sent = json.loads(Path(sys.argv[1]).read_text())
    if sent["path"] == "/v1/messages":
        check(anthropic_batch.BatchCreateParams, sent["creation"])
    else:
        check(openai_batch.BatchCreateParams, sent["creation"])
        for body in sent["bodies"]:
            check(BODIES[sent["path"]], body)


if __name__ == "__main__":
    main()
