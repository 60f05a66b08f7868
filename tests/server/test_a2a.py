"""With the SDK's own client."""

import asyncio
import json
import uuid

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import MessageToDict


def message(data=None, text=None, **fields):
    part = a2a.Part(text=text)
    if data:
        part.data.struct_value.update(data)
    sent = a2a.Message(message_id=str(uuid.uuid4()), role=a2a.ROLE_USER, parts=[part], **fields)
    return a2a.SendMessageRequest(message=sent)


def talk(server, conversation, *, streaming):
    async def run():
        async with httpx.AsyncClient(headers=server.headers, timeout=60, trust_env=False) as http:
            config = ClientConfig(httpx_client=http, streaming=streaming)
            return await conversation(await create_client(server.url, client_config=config))

    return asyncio.run(run())


def test_a_task_completes_after_a_question_and_keeps_its_integers(server):
    server.job("count.py", "import sys; range(int(sys.argv[1]))")

    async def conversation(client):
        (first,) = [event.task async for event in client.send_message(message(text="Hello"))]
        workload = message({"script": "count.py", "args": [30]}, task_id=first.id)
        (second,) = [event.task async for event in client.send_message(workload)]
        listed = await client.list_tasks(a2a.ListTasksRequest(context_id=first.context_id))
        return first, second, listed

    first, second, listed = talk(server, conversation, streaming=False)

    assert first.status.state == a2a.TASK_STATE_INPUT_REQUIRED
    assert (second.id, second.status.state) == (first.id, a2a.TASK_STATE_COMPLETED)
    data, text = second.artifacts[0].parts
    assert MessageToDict(data.data) == json.loads(text.text)
    assert json.loads(text.text)["method"] == "complete"
    assert [task.id for task in listed.tasks] == [first.id]


@pytest.mark.timing
def test_a_stream_tells_of_progress_and_then_of_the_plan(server):
    job = server.job("nap.py", "import time; time.sleep(1.2)")

    async def conversation(client):
        asked = message(job | {"skill": "plan", "for": "ray", "check": False})
        return [event async for event in client.send_message(asked)]

    first, *middle, result, last = talk(server, conversation, streaming=True)

    assert first.task.status.state == a2a.TASK_STATE_SUBMITTED
    assert any(event.status_update.status.message.parts for event in middle)
    assert "num_cpus" in MessageToDict(result.artifact_update.artifact.parts[0].data)["text"]
    assert last.status_update.status.state == a2a.TASK_STATE_COMPLETED


@pytest.mark.system
def test_a_cancelled_probe_ends_and_the_next_begins(server):
    job = server.job("spin.py", "while True: pass")

    async def conversation(client):
        states = []
        async for event in client.send_message(message(job)):
            states.append(event.status_update.status.state)
            if len(states) == 3:
                await client.cancel_task(a2a.CancelTaskRequest(id=event.status_update.task_id))
        return states

    assert talk(server, conversation, streaming=True)[-1] == a2a.TASK_STATE_CANCELED
    assert server.predict({"command": ["true", "next"]}).status_code == 200


def test_a_report_needs_the_write_token_here_too(server):
    report = {"name": "x", "measurement": {"wall_s": 1, "cpu_cores": 1, "ram_bytes": 1}}

    async def conversation(client):
        asked = message(report, metadata={"skill": "report"})
        return [event.task async for event in client.send_message(asked)]

    (task,) = talk(server, conversation, streaming=False)

    assert task.status.state == a2a.TASK_STATE_REJECTED
    assert "FORERUN_WRITE_TOKEN" in task.status.message.parts[0].text


def test_a_request_with_no_version_is_served_as_0_3(server):
    parts = [{"kind": "data", "data": server.job("old.py", "pass")}]
    sent = {"kind": "message", "messageId": "1", "role": "user", "parts": parts}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": sent}}

    task = server.http.post("/", json=call).json()["result"]

    assert (task["kind"], task["status"]["state"]) == ("task", "completed")
    assert task["artifacts"][0]["parts"][0]["data"]["method"] == "complete"
    assert server.http.get("/.well-known/agent-card.json").json()["url"] == server.url
