"""The named parts that the built-ins show to a judge.

Documents, or a conversation, go first. Checks of one record then share the start of their requests, which
providers cache.
"""

from collections.abc import Mapping, Sized

from evalmesh.chats.messages import Message, read_chat
from evalmesh.core.errors import BadInput
from evalmesh.core.fields import ABSENT
from evalmesh.core.plain import is_missing
from evalmesh.evaluators.values import as_documents

Material = dict[str, object]

NO_DOCUMENTS: Material = {"documents": "None were retrieved."}


def is_empty(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return is_missing(value) or (isinstance(value, Sized) and len(value) == 0)


def needed(name: str, value: object) -> Material:
    if is_empty(value):
        raise BadInput(f"{name} is empty, so there is nothing to judge by.")
    return {name: value}


def optional(name: str, value: object) -> Material:
    return {} if is_empty(value) else {name: value}


def by_rank(context: object) -> dict[int, object]:
    """Return the documents that are not blank, numbered from 1."""
    return {rank: each for rank, each in enumerate(as_documents(context), 1) if not is_empty(each)}


def documents(given: object, required: bool = True) -> Material:
    """Give each document a part of its own, named for its rank, so that the judge can tell where it ends."""
    if required and not as_documents(given):  # A retriever that found nothing, which is no missing field.
        return NO_DOCUMENTS
    found = {f"document_{rank}": each for rank, each in by_rank(given).items()}
    if required:
        needed("The context", found)
    return found


def conversation(messages: object, required: bool = True) -> Material:
    """Show every provider's messages alike, and as JSON, in which no speaker can pose as another."""
    read = [] if is_empty(messages) else read_chat(messages)
    shown = [_shown(each) for each in read if each.text or each.role != "system"]
    return (needed if required else optional)("conversation", shown)


def reply(output: object) -> Material:
    """Beside a conversation there may be no output, or only the task's dict that holds the conversation."""
    is_none = output is ABSENT or (isinstance(output, Mapping) and "messages" in output)
    return {} if is_none else {"response": output}


def _shown(message: Message) -> dict[str, object]:
    calls = [{"id": each.id, "name": each.name, "arguments": each.args} for each in message.calls]
    results = [
        {"id": each.id, "name": each.name, "output": each.output, "failed": each.status == "error"}
        for each in message.results
    ]
    said = {"text": message.all_text or message.text, "tool_calls": calls, "tool_results": results}
    return {"role": message.role} | {key: value for key, value in said.items() if value}
