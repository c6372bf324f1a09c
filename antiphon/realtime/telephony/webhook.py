"""Tells the operator's program of a ringing call, as OpenAI does (Standard Webhooks)."""

import base64
import functools
import hmac
import logging
import time

import httpx2

from antiphon.config.calls import TelephoneArgs
from antiphon.realtime.commands import new_id
from antiphon.realtime.telephony.line import TelephoneLine
from antiphon.runtime.wire import dumps

logger = logging.getLogger(__name__)

_ssl_context = functools.cache(httpx2.create_ssl_context)  # making one holds up every call's sound


async def announce(args: TelephoneArgs, line: TelephoneLine) -> bool:
    """Post `realtime.call.incoming`, and return whether the program took it."""
    id, now = new_id("wh"), int(time.time())
    data = {"call_id": line.id, "sip_headers": [{"name": n, "value": v} for n, v in line.headers]}
    event = {"object": "event", "id": new_id("evt"), "type": "realtime.call.incoming"}
    body = dumps(event | {"created_at": now, "data": data})
    signature = hmac.digest(args.webhook_key, f"{id}.{now}.{body}".encode(), "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    try:
        async with (
            httpx2.AsyncClient(verify=_ssl_context(), timeout=line.ring_seconds) as http,
            http.stream("POST", str(args.call_webhook_url), content=body, headers=headers) as reply,
        ):
            if reply.is_success:
                return True
            cause = f"status {reply.status_code}"
    except httpx2.HTTPError as error:
        cause = repr(error)
    logger.warning("--call-webhook-url was not told of call %s: %s", line.id, cause)
    return False
