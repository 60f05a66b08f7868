"""A2A's operations. The SDK's default handler can't take up a task again after a restart."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import (
    RequestHandler,
    build_error_response,
    validate_request_params,
)
from a2a.server.routes import ServerCallContextBuilder, create_jsonrpc_routes
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from forerun.domain.errors import ForerunError, UsageError
from forerun.server.a2a_tasks import as_task, gist, request_in, state_name, updates
from forerun.server.auth import require_write
from forerun.server.card import MEDIA_TYPES
from forerun.server.task_manager import TaskManager
from forerun.server.task_store import Task

MOST_MESSAGES = 20
LONGEST_ID = 256
PAGE_SIZE = 50


def rpc_route(manager: TaskManager) -> Route:
    (route,) = create_jsonrpc_routes(Handler(manager), "/", _WithScope(), enable_v0_3_compat=True)

    async def endpoint(request: Request) -> Response:
        if "json" not in request.headers.get("content-type", "json"):
            wrong = errors.ContentTypeNotSupportedError(message="Send application/json.")
            return JSONResponse(build_error_response(None, wrong))
        response: Response = await route.endpoint(request)
        return response

    return Route("/", endpoint, methods=["POST"])


class _WithScope(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        return ServerCallContext(state={"headers": dict(request.headers), "scope": request.scope})


class Handler(RequestHandler):
    def __init__(self, manager: TaskManager) -> None:
        self._manager = manager

    @validate_request_params
    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        task = self._accept(params, context)
        if not params.configuration.return_immediately:
            await self._manager.settled(task)
        return apply_history_length(as_task(task), params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        task = self._accept(params, context)
        async with aclosing(self._events(task)) as events:
            async for event in events:
                yield event
                if task.state == "input_required":
                    return

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        if (task := self._known(params.id)).has_ended:
            raise errors.UnsupportedOperationError(message="The task has ended.")
        async with aclosing(self._events(task)) as events:
            async for event in events:
                yield event

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        validate_history_length(params)
        return apply_history_length(as_task(self._known(params.id)), params)

    @validate_request_params
    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        if (task := self._known(params.id)).has_ended:
            raise errors.TaskNotCancelableError
        self._manager.move(task, "canceled")
        return as_task(task)

    @validate_request_params
    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        validate_history_length(params)
        validate_page_size(size := params.page_size if params.HasField("page_size") else PAGE_SIZE)
        at_us, _, task_id = (params.page_token or f"{2**59}:").partition(":")
        if not at_us.isdecimal() or len(at_us) > 18:
            raise errors.InvalidParamsError(message="The page token is not one of ours.")
        filters = params.context_id, state_name(params.status)
        since_us = params.status_timestamp_after.ToMicroseconds()
        tasks, count = self._manager.task_store.page(
            *filters, since_us, (int(at_us), task_id), size + 1
        )
        page = (as_task(task, with_result=params.include_artifacts) for task in tasks[:size])
        last = tasks[size - 1] if len(tasks) > size else None
        return a2a.ListTasksResponse(
            tasks=[apply_history_length(task, params) for task in page],
            next_page_token=f"{last.at_us}:{last.id}" if last else "",
            page_size=size,
            total_size=count,
        )

    async def on_get_extended_agent_card(self, params: object, context: object) -> NoReturn:
        raise errors.UnsupportedOperationError(message="There is no extended card.")

    async def _no_push(self, params: object, context: object) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    def _known(self, task_id: str) -> Task:
        if not (task := self._manager.get(task_id)):
            raise errors.TaskNotFoundError
        return task

    def _accept(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> Task:
        validate_history_length(params.configuration)
        message, task = params.message, self._task_for(params.message)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        for part in message.parts:
            is_file = part.WhichOneof("content") in ("raw", "url")
            if is_file or part.media_type.partition(";")[0] not in ("", *MEDIA_TYPES):
                raise errors.ContentTypeNotSupportedError(message="Send a data or text part.")
        try:
            request = request_in(params)
            if request and request.skill == "report":
                require_write(context.state["scope"])
        except (ForerunError, ValueError) as error:  # JSON has no infinity, but protobuf does.
            self._manager.end(
                task, error if isinstance(error, ForerunError) else UsageError(str(error))
            )
            return task
        task.messages = [*task.messages, (message.message_id, gist(message, request))][
            -MOST_MESSAGES:
        ]
        if request:
            self._manager.submit(task, request)
        else:
            self._manager.move(task, "input_required")
        return task

    def _task_for(self, message: a2a.Message) -> Task:
        if max(len(message.message_id), len(message.context_id)) > LONGEST_ID:
            raise errors.InvalidParamsError(message=f"An id may have {LONGEST_ID} characters.")
        if not message.task_id:
            return Task(context=message.context_id) if message.context_id else Task()
        task = self._known(message.task_id)
        if message.context_id not in ("", task.context):
            raise errors.InvalidParamsError(message="The task belongs to another context.")
        if task.state != "input_required":
            raise errors.UnsupportedOperationError(message="The task takes no more messages.")
        return task

    async def _events(self, task: Task) -> AsyncGenerator[Event]:
        async with aclosing(self._manager.changes(task)) as changes:
            yield as_task(await anext(changes))
            async for changed in changes:
                for event in updates(changed):
                    yield event
