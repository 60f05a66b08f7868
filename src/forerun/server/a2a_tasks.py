"""Our tasks and requests, to and from A2A's messages."""

import json
import shlex
from functools import lru_cache

from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import MessageToDict

from forerun.domain.secrets import Scrubber
from forerun.domain.units import format_duration
from forerun.server.schema import EncodedRequest, encoded_request, parsed
from forerun.server.task_store import Task

_HOW = (
    'Send a workload as a data part, such as {"skill": "predict", "command": ["python", '
    '"train.py"], "cwd": "/jobs/mnist"}.'
)


def request_in(request: a2a.SendMessageRequest) -> EncodedRequest | None:
    """In its first data part, or else in text that is a JSON object."""
    parts = request.message.parts
    tables = (MessageToDict(table) for table in (request.metadata, request.message.metadata))
    skill = next((table["skill"] for table in tables if "skill" in table), None)
    if data := next((part.data for part in parts if part.HasField("data")), None):
        return encoded_request(MessageToDict(data), skill)
    text = next((part.text for part in parts if part.text.lstrip().startswith("{")), None)
    return encoded_request(parsed(text), skill) if text else None


def gist(message: a2a.Message, request: EncodedRequest | None) -> str:
    """What is kept of a caller's message, without its secrets."""
    if not request:
        return Scrubber().text(" ".join(part.text for part in message.parts)[:1000])
    return _gist_of(request) if len(request.text) < 5000 else request.skill


@lru_cache(256)
def _gist_of(request: EncodedRequest) -> str:
    fields = request.fields
    words = fields.command or [fields.script or fields.name or "", *(fields.args or ())]
    return f"{request.skill}: {shlex.join(Scrubber(list(map(str, words))).words())}"[:1000]


def state_name(state: int) -> str:
    return a2a.TaskState.Name(state).removeprefix("TASK_STATE_").lower() if state else ""


def as_task(task: Task, *, with_result: bool = True) -> a2a.Task:
    found = a2a.Task(id=task.id, context_id=task.context, status=_status(task))
    for message_id, text in task.messages:
        ids = {"message_id": message_id, "task_id": task.id, "context_id": task.context}
        found.history.add(role=a2a.ROLE_USER, parts=[a2a.Part(text=text)], **ids)
    if task.result and with_result:
        found.artifacts.append(_artifact(task, task.result))
    return found


def updates(task: Task) -> list[a2a.TaskArtifactUpdateEvent | a2a.TaskStatusUpdateEvent]:
    status = a2a.TaskStatusUpdateEvent(
        task_id=task.id, context_id=task.context, status=_status(task)
    )
    if not task.result:
        return [status]
    result = a2a.TaskArtifactUpdateEvent(task_id=task.id, context_id=task.context, last_chunk=True)
    result.artifact.CopyFrom(_artifact(task, task.result))
    return [result, status]


def _artifact(task: Task, result: str) -> a2a.Artifact:
    """As text too, since a data part has no integers."""
    parts = [_data(json.loads(result)), a2a.Part(text=result, media_type="application/json")]
    return a2a.Artifact(artifact_id=task.id, name=task.skill, parts=parts)


def _data(plain: dict[str, object]) -> a2a.Part:
    part = a2a.Part(media_type="application/json")
    part.data.struct_value.update(plain)  # type: ignore[arg-type]
    return part


def _status(task: Task) -> a2a.TaskStatus:
    status = a2a.TaskStatus(state=f"TASK_STATE_{task.state.upper()}")
    status.timestamp.FromMicroseconds(task.at_us)
    if task.error:
        parts = [a2a.Part(text=task.error["message"]), _data({"error": task.error})]
    elif progress := task.progress:
        text = (
            f"{progress['activity']}; the job takes over {format_duration(progress['covered_s'])}"
        )
        parts = [a2a.Part(text=text), _data({"progress": progress})]
    elif task.state == "input_required":
        parts = [a2a.Part(text=_HOW)]
    else:
        return status
    message = status.message
    message.message_id = f"{task.id}-{task.at_us}-{(task.progress or {}).get('elapsed_s', 0):.3f}"
    message.task_id, message.context_id, message.role = task.id, task.context, a2a.ROLE_AGENT
    message.parts.extend(parts)
    return status
