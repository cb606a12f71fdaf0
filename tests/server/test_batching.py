import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from keras_transformer.server.batching import MAX_QUEUED_TEXTS, Batcher
from keras_transformer.server.protocol import Refusal


class Stalled:
    """A translator that echoes its rows, once it is released."""

    def __init__(self):
        self.released = threading.Event()

    def _run(self, signature, rows, batch_size):
        assert self.released.wait(30)
        return rows


def test_a_full_queue_refuses_at_once_and_then_recovers():
    async def scenario():
        translator, batcher = Stalled(), Batcher(32)
        rows = [{"text": "x" * (index % 50)} for index in range(MAX_QUEUED_TEXTS)]
        first = asyncio.create_task(batcher.run(translator, "serving_default", rows))
        await asyncio.sleep(0)
        with pytest.raises(Refusal) as refusal:
            await batcher.run(translator, "serving_default", rows[:1024])
        translator.released.set()
        assert refusal.value.status == 503 and await first == rows and batcher.queued == 0
        assert await batcher.run(translator, "serving_default", rows[:3]) == rows[:3]

    with ThreadPoolExecutor() as pool:  # the browser tests may own this thread's event loop
        pool.submit(asyncio.run, scenario()).result()
