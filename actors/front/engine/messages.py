"""What a supervisor hears from requests, and from its model's lifecycle."""

import anyio
from msgspec import Struct

from actors.protocol import ActionDone, EndReasoning, SlotAction, SpareCores
from runtime.request.events import Failure


class RunSlotAction(Struct, frozen=True):
    command: SlotAction
    reply: "anyio.Future[ActionDone]"


class StopEngine(Struct, frozen=True):
    """The engine is to exit, and the unfinished jobs are kept for the next."""


class StopForGood(Struct, frozen=True):
    """The engine is to exit, and the unfinished jobs end with `failure`."""

    failure: Failure


Message = EndReasoning | SpareCores | RunSlotAction | StopEngine | StopForGood
