"""Tells callers that their jobs have ended. A webhook is a record, so it survives a restart."""

import asyncio
import contextlib
import json
import logging
import time

from antiphon.errors import explained
from antiphon.runtime import metrics
from antiphon.runtime.transcript_jobs.job import TRANSCRIPT, WEBHOOK, WEBHOOK_FILE, until_stored
from antiphon.runtime.transcript_jobs.outbound import open_url
from antiphon.storage.store import DataStore, Record

logger = logging.getLogger(__name__)

RETRY_SECONDS = [5 * 3**power for power in range(9)]  # the last try comes after 14 hours
_TIMEOUT_SECONDS = 10
_AT_ONCE = 32


class Webhooks:
    def __init__(self, store: DataStore) -> None:
        self._store, self._hosts = store, store.args.allowed("webhook_hosts")
        self.changed = asyncio.Event()  # one has become due, or has been tried
        self._sending: set[str] = set()

    async def run(self) -> None:
        pending = f"due IS NOT NULL AND +kind = ? ORDER BY due LIMIT {_AT_ONCE}"  # + picks by_due
        async with asyncio.TaskGroup() as tries:
            while True:
                self.changed.clear()
                busy, waits = set(self._sending), []  # first, as their rows may be out of date
                hooks = await self._store.select(pending, WEBHOOK)
                for hook in [each for each in hooks if each.id not in busy][: _AT_ONCE - len(busy)]:
                    if (wait := (hook.due or 0) - time.time()) > 0:
                        waits.append(wait)
                    else:
                        self._sending.add(hook.id)
                        tries.create_task(self._try(hook))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(waits, default=None)):
                        await self.changed.wait()

    async def _try(self, hook: Record) -> None:
        store, tries = self._store, hook.facts.get("tries", 0)
        job = await store.get(TRANSCRIPT, hook.tenant, hook.id.partition(".")[0])
        cause = await self._post(hook, job) if job else ""
        if cause and tries < len(RETRY_SECONDS):
            hook.due, hook.facts["tries"] = time.time() + RETRY_SECONDS[tries], tries + 1
            await until_stored(lambda: store.commit(update=[hook, job] if job else [hook]))
        else:
            await until_stored(lambda: store.commit(update=[job] if job else [], delete=[hook.id]))
        self._sending.remove(hook.id)
        self.changed.set()
        if job:
            outcome = "retried" if tries < len(RETRY_SECONDS) else "abandoned"
            metrics.WEBHOOKS.labels(outcome if cause else "delivered").inc()
            if cause:
                logger.warning("The webhook of transcript %s is %s. %s", job.id, outcome, cause)

    async def _post(self, hook: Record, job: Record) -> str:
        """Send the webhook, and return why that failed, if it did."""
        try:
            target = json.loads(await self._store.read(hook.id, WEBHOOK_FILE))
            body = {"transcript_id": job.id, "status": job.status}
            opening = open_url(self._hosts, target["url"], "webhook_url", body, target["headers"])
            async with asyncio.timeout(_TIMEOUT_SECONDS), opening as response:
                job.facts["webhook_status"] = response.status_code
                return "" if response.is_success else f"It got the status {response.status_code}."
        except FileNotFoundError:  # its job has just been deleted
            return ""
        except TimeoutError:
            return f"It got no answer in {_TIMEOUT_SECONDS} s."
        except Exception as error:
            return str(explained(error, "A webhook failed"))
