"""What routes and sessions share: the models, their controls, the limits and the stores."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

from antiphon.agents.file import AgentFile
from antiphon.agents.mcp_servers import McpConnection, McpServer
from antiphon.caller import Caller
from antiphon.chat.lora import LoRARequest
from antiphon.chat.model import ChatModel
from antiphon.chat.store import TenantStore
from antiphon.config.settings import Settings
from antiphon.control.async_controller import AsyncController
from antiphon.control.client import ControlClient
from antiphon.control.controller import Controller
from antiphon.errors import RequestError, StartupError
from antiphon.runtime.accounts import ANONYMOUS, Account, accounts_of
from antiphon.runtime.admission import Admission
from antiphon.runtime.models import Models
from antiphon.runtime.responses import NoStore, ResponseStore
from antiphon.runtime.specs import ModelSpec
from antiphon.runtime.streams import LiveStreams, measure_stream_cost, slow_machine_warning
from antiphon.runtime.transcript_jobs.queue import TranscriptQueue
from antiphon.runtime.uploads import FrameSpool, UploadSpool
from antiphon.storage.store import DataStore

logger = logging.getLogger(__name__)

T = TypeVar("T")

_CALL_SIGNATURES = 2**16
_SPOKEN_REPLY_BYTES = 16 * 2**20


class Runtime(Models):
    """A server's state. A route gets it bound to the request's `caller`."""

    replicated = False  # whether a caller's next request may go to another replica

    def __init__(self, settings: Settings, specs: Iterable[ModelSpec] | None = None) -> None:
        self.accounts = accounts_of(settings)
        self.caller = Caller(usage=self.accounts[ANONYMOUS])
        self.signers = settings.api_keys or (secrets.token_hex(),)  # of client secrets
        self.started = int(time.time())
        self.uploads = UploadSpool(settings.uploads, settings.serving.max_requests)
        self.frame_spool = FrameSpool(settings.sessions.max_spooled_bytes)
        self.responses = NoStore() if self.replicated else ResponseStore()
        self.spoken_replies = TenantStore[Any](_SPOKEN_REPLY_BYTES)
        self.calls: dict[str, Any] = {}  # those that ring or are open, by id
        self.call_signatures = deque[str](maxlen=_CALL_SIGNATURES)  # of the latest signed calls
        self.agents: dict[str, AgentFile] = {}  # by id; the first answers telephone calls
        self.mcp_connections: dict[McpServer, McpConnection] = {}
        self.detached: set[asyncio.Task[None]] = set()
        with contextlib.ExitStack() as stack:
            self.store: DataStore | None = None
            if settings.storage.data_dir:  # before the models, so that a second server ends at once
                self.store = DataStore(settings.storage)
                stack.callback(self.store.close)
            super().__init__(settings, specs)
            stack.enter_context(self._resources)
            client, locate = ControlClient(self.engine.control), settings.controls.allowed_folder
            self.controls = AsyncController(
                Controller(client, self.engine.models, settings.engine, locate)
            )
            stack.callback(self.controls.close_transfers)
            for name, folder in settings.controls.adapters.items():
                try:
                    asyncio.run(self.load_lora(name, Path(folder)))
                except RequestError as error:
                    raise StartupError(f"--lora-modules {name}={folder}: {error}") from None
            self.admission = self._admission()
            self.transcripts = (
                TranscriptQueue(self.store, self, self.accounts, self.admission)
                if self.store
                else None
            )
            if settings.loads_eagerly:
                self.manager.load_usual()
            self.engine.watch(settings.serving.max_step_seconds)
            self._resources = stack.pop_all()

    @property
    def account(self) -> Account:
        return cast(Account, self.caller.usage)

    @property
    def rank(self) -> int:
        return 0

    def detach(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start work that outlasts its caller, and for which a draining server waits."""
        task = asyncio.create_task(work)
        self.detached.add(task)
        self.admission.background.add(name := task.get_name())
        task.add_done_callback(self.detached.discard)
        task.add_done_callback(lambda _: self.admission.background.discard(name))
        return task

    async def on_each_replica(self, work: Callable[..., Awaitable[T]], *arguments: Any) -> list[T]:
        """Return what `work`, a module's function, gives with each replica's runtime."""
        return [await work(self, *arguments)]

    async def chat(self, model: str | None = None) -> ChatModel:
        """Return the chat model, with an adapter if `model` names one."""
        lora = self.controls.loras.get(model) if model else None
        return (await super().chat()).with_lora(lora) if lora else await super().chat(model)

    async def load_lora(self, name: str, folder: Path) -> None:
        """Serve an adapter as a chat model of this name, in the place of any that has it."""
        if any(model.id == name for model in self.catalog.models):
            raise RequestError(f"{name!r} is the name of a served model.", param="lora_name")
        id = 1 + secrets.randbits(62)  # not counted, as another replica may load one too
        await self.controls.add_lora(LoRARequest(name, id, str(folder)))

    def _admission(self) -> Admission:
        args, cost = self.settings.serving, 0.0
        if self._recognizers and not args.max_live_streams:
            cost = asyncio.run(measure_stream_cost(self._recognizers[0]))
            if advice := slow_machine_warning(self._recognizers[0].name, cost):
                logger.warning(advice)
        sessions, rows = self.settings.sessions.max_sessions, self.settings.engine.max_num_seqs
        unmeasured = None if cost else sessions  # as there is no speech model
        keys = [recognizer.key for recognizer in self._recognizers]
        streams = LiveStreams(cost, args.max_live_streams or unmeasured, keys)
        return Admission(args, self.engine, streams, max_sessions=sessions, rows=rows)
