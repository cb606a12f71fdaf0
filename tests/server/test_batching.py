import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from keras_transformer.server import batching
from keras_transformer.server.batching import MAX_QUEUED_TEXTS, Batcher
from keras_transformer.server.protocol import Refusal


def run(scenario):
    with ThreadPoolExecutor() as pool:  # the browser tests may own this thread's event loop
        pool.submit(asyncio.run, scenario).result()


class Stalled:
    """A translator that echoes its rows, once it is released."""

    def __init__(self):
        self.released = threading.Event()

    def run_rows(self, signature, rows, batch_size):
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

    run(scenario())


class Slow:
    def run_rows(self, signature, rows, batch_size):
        time.sleep(0.2)
        return rows


def test_clients_that_send_again_settle_into_equal_batches(monkeypatch):
    monkeypatch.setattr(batching, "cores", lambda: 2)
    translator, sizes = Slow(), []
    batcher = Batcher(32, sizes.append)

    async def client(number):
        rows = [{"text": str(number)}]
        while len(sizes) < 12:
            await asyncio.sleep(number / 1000)
            assert await batcher.run(translator, "serving_default", rows) == rows

    async def scenario():
        await asyncio.gather(*map(client, range(8)))
        assert await batcher.run(translator, "serving_default", [{"text": "alone"}])

    run(scenario())
    assert sizes[4:12].count(4) >= 6 and sizes[-1] == 1 and batcher.queued == 0
