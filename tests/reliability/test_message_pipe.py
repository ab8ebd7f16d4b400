import socket

import anyio
import pytest

from actors.front.message_pipe import MessagePipe
from runtime.children.wire import LENGTH

# Some fit the socket's buffer many times, and some do not fit it at all.
MESSAGES = [bytes([number]) * size for number, size in enumerate([0, 1, 3_000_000, 7, 65_536, 0, 500_000, 2])]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_messages_arrive_whole_and_in_order_however_full_the_socket_is(backend):
    async def main():
        ours, theirs = socket.socketpair()
        with ours, theirs:
            sender, receiver = MessagePipe(ours), MessagePipe(theirs)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(sender.send_backlog)
                for _ in range(2):
                    for message in MESSAGES:
                        sender.send(LENGTH.pack(len(message)) + message)
                    assert [await receiver.receive() for _ in MESSAGES] == MESSAGES
                tasks.cancel_scope.cancel()
            sender.send(LENGTH.pack(10) + b"cut")
            ours.close()
            assert await receiver.receive() is None
            receiver.send(b"to a child that has ended")

    anyio.run(main, backend=backend)
