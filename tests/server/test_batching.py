import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from keras_transformer.server import batching
from keras_transformer.server.admission import MAX_TOTAL_COST, Admission
from keras_transformer.server.batching import Batcher
from keras_transformer.server.protocol import Refusal
from tests.server.conftest import Echo, answer


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(batching, "cores", lambda: 2)


def run(scenario):
    with ThreadPoolExecutor() as pool:  # the browser tests may own this thread's event loop
        pool.submit(asyncio.run, scenario).result()


def send(admission, model, texts, signature="serving_default", **options):
    rows = [{"text": text} | options for text in texts]
    return asyncio.create_task(admission.answer(model, signature, rows))


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


def test_a_sentence_is_answered_while_large_requests_hold_every_core():
    async def scenario():
        model, admission = Echo(), Admission(Batcher(32))
        large = [send(admission, model, ["slow dog"] * 1024) for _ in range(4)]
        await until(lambda: len(model.batches) == 2)
        assert await send(admission, model, ["a cat"]) == [answer("a cat")]
        assert len(model.batches) == 3
        model.released.set()
        assert [len(answers) for answers in await asyncio.gather(*large)] == [1024] * 4

    run(scenario())


def test_large_requests_take_turns_whenever_they_came():
    async def scenario():
        model, batcher = Echo(), Batcher(32)
        admission = Admission(batcher)
        first = send(admission, model, ["slow a"] * 1024)
        await until(lambda: len(model.batches) == 2)
        second = send(admission, model, ["slow b"] * 128)
        await until(lambda: batcher.queued == 1024 - 64 + 128)
        model.released.set()
        await asyncio.gather(first, second)
        assert [batch[0] for batch in model.batches[:12]].count("slow b") == 4

    run(scenario())


class Slow(Echo):
    seconds = 0.2

    def run_batch(self, signature, rows):
        time.sleep(self.seconds)
        return super().run_batch(signature, rows)


def test_a_stream_of_sentences_does_not_starve_a_large_request():
    async def scenario():
        model, admission = Slow(), Admission(Batcher(4))
        model.seconds = 0.001

        async def client():
            while not large.done():
                await send(admission, model, ["a cat"])

        clients = [asyncio.create_task(client()) for _ in range(16)]
        large = send(admission, model, ["a dog"] * 40)
        await asyncio.wait_for(asyncio.gather(large, *clients), 30)
        assert sum(batch.count("a cat") for batch in model.batches) < 2 * 16 * 40

    run(scenario())


def test_clients_that_send_again_settle_into_equal_batches():
    model, sizes = Slow(), []
    batcher = Batcher(32, sizes.append)
    admission = Admission(batcher)

    async def client(number):
        while len(sizes) < 12:
            await asyncio.sleep(number / 1000)
            assert await send(admission, model, [str(number)]) == [answer(str(number))]

    async def scenario():
        await asyncio.gather(*map(client, range(8)))
        assert await send(admission, model, ["alone"])

    run(scenario())
    assert sizes[4:12].count(4) >= 6 and sizes[-1] == 1 and batcher.queued == 0


def test_a_request_that_fails_takes_no_other_of_its_batch_along():
    async def scenario():
        model, admission = Echo(), Admission(Batcher(32))
        texts = ["crash" if index == 5 else "a" for index in range(16)]
        tasks = [send(admission, model, [text]) for text in texts]
        answers = await asyncio.gather(*tasks, return_exceptions=True)
        assert isinstance(answers.pop(5), RuntimeError) and max(map(len, model.batches)) == 8
        assert answers == [[answer("a")]] * 15

    run(scenario())


def test_admission_counts_cost_and_leaves_room_for_small_requests():
    async def scenario():
        model, admission = Echo(), Admission(Batcher(32))
        texts = ["slow " * 80] * 1024
        for refused in (
            send(admission, model, ["slow " * 200] * 1024, "translate", beam_size=64),
            send(admission, model, ["a"], "translate", beam_size=64, max_length=2048),
        ):
            with pytest.raises(Refusal, match="limit") as refusal:
                await refused
            assert refusal.value.status == 400

        heavy = [send(admission, model, texts, "translate", beam_size=64) for _ in range(4)]
        await until(lambda: len(model.batches) == 2 and sum(x.done() for x in heavy) == 2)
        assert [x.exception().status for x in heavy if x.done()] == [503, 503]
        assert MAX_TOTAL_COST / 2 < admission.total < MAX_TOTAL_COST
        assert await send(admission, model, ["a cat"])
        for task in heavy:
            task.cancel()
        await until(lambda: admission.total == 0)
        model.released.set()

    run(scenario())
