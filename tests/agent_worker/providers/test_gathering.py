import asyncio

from agent_worker.providers.gathering import Gathering
from tests.support.waiting import eventually


class Socket:
    def __init__(self, resumed, closed=False):
        self._resumed, self._closed, self.is_paused = resumed, closed, False

    def pause_reading(self):
        self.is_paused = True

    def is_closing(self):
        return self._closed

    def resume_reading(self):
        assert not self._closed
        self.is_paused = False
        self._resumed.append(self)


async def test_many_sockets_are_read_again_in_shifts_and_in_order():
    gathering, resumed = Gathering(), []
    sockets = [Socket(resumed) for _ in range(150)]
    gathering.open_replies = len(sockets)
    for socket in sockets:
        gathering.pause(socket)
    assert all(socket.is_paused for socket in sockets)
    counts = {0}
    async with asyncio.timeout(10):
        while len(resumed) < len(sockets):
            await asyncio.sleep(0)
            counts.add(len(resumed))
    assert (resumed, counts) == (sockets, {0, 50, 100, 150})


async def test_a_socket_that_closed_meanwhile_holds_up_no_other():
    gathering, resumed = Gathering(), []
    gathering.pause(Socket(resumed, closed=True))
    gathering.pause(Socket(resumed))
    await eventually(lambda: resumed)
