import asyncio

from noemata.support.batching import Batcher
from tests.harness.virtual import on_virtual_time


def submit_all(arrivals, answer=lambda item: item, **options):
    """Submit each item at its time. Returns the results, and each batch with the time when it was sent."""
    batches = []

    async def send(items):
        batches.append((round(asyncio.get_running_loop().time(), 3), items))
        await asyncio.sleep(1)
        return [answer(item) for item in items]

    async def scenario():
        batcher = Batcher(send, **options)

        async def submit(at, item):
            await asyncio.sleep(at)
            return await batcher.submit(item)

        return await asyncio.gather(*(submit(*arrival) for arrival in arrivals), return_exceptions=True)

    return on_virtual_time(scenario()), batches


def test_what_arrives_during_a_batch_forms_the_next():
    results, batches = submit_all([(0, "a"), (0, "b"), (0.2, "c"), (0.7, "d")], limit=10)
    assert (results, batches) == (list("abcd"), [(0, ["a", "b"]), (1, ["c", "d"])])


def test_batches_are_spaced_unless_they_are_full_and_a_large_item_goes_alone():
    _, batches = submit_all([(0, "a"), (0, "large"), (0, "b"), (2.5, "c")], limit=2, size=len, spacing=5)
    assert batches == [(0, ["a"]), (1, ["large"]), (2, ["b"]), (7, ["c"])]


def test_an_items_error_is_its_own():
    error = ValueError("bad")
    results, _ = submit_all([(0, "a"), (0, "b")], lambda item: error if item == "a" else item, limit=10)
    assert results == [error, "b"]
