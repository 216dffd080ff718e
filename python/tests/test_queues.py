import asyncio
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import tailsight
from tailsight import batch, enqueue, request, stage


def test_a_request_goes_on_in_a_pool(recording):
    @stage("predict")
    def predict(number):
        return number + 1

    with ThreadPoolExecutor(1) as pool:
        with request("rank"):
            assert pool.submit(enqueue("pool").run, predict, 1).result() == 2
        pool.submit(predict, 2).result()
    assert recording.tree() == [" > rank", "rank > pool", "rank > predict"]
    assert recording.one("pool").attributes == {"tailsight.stage": "queue"}
    assert recording.one("pool").end <= recording.one("predict").start


def test_each_member_gets_the_batch_and_the_stages_inside_it(recording):
    jobs = queue.Queue()

    @request("embed")
    def embed(length):
        done = Future()
        jobs.put((enqueue(length=length), done))
        done.result(30)

    callers = [threading.Thread(target=embed, args=(length,)) for length in (3, 5, 200)]
    for caller in callers:
        caller.start()
    tickets, replies = zip(*(jobs.get() for _ in callers), strict=True)
    with batch("forward", tickets), stage("attention"):
        tailsight.tag(model="small")
    for reply in replies:
        reply.set_result(None)
    for caller in callers:
        caller.join()

    forwards = recording.named("forward")
    assert {span.attributes["gen_ai.usage.input_tokens"] for span in forwards} == {3, 5, 200}
    shared = {
        (s.start, s.end, s.attributes["batch.id"], s.attributes["batch.size"]) for s in forwards
    }
    assert {span.attributes["batch.max_length"] for span in forwards} == {200}
    assert {span.attributes["batch.total_length"] for span in forwards} == {208}
    assert [size for *_, size in shared] == [3]
    assert {span.end for span in recording.named("queue")} == {forwards[0].start}
    assert {span.parent for span in forwards} == {span.id for span in recording.named("embed")}
    assert {span.parent for span in recording.named("attention")} == {span.id for span in forwards}
    assert all(span.attributes == {"model": "small"} for span in recording.named("embed"))


def test_a_wait_that_the_request_gives_up_on_is_recorded_once_as_cancelled(recording):
    with request("embed"):
        ticket = enqueue()
    with batch("forward", [ticket]):
        pass
    wait = recording.one("queue")
    assert wait.attributes["tailsight.cancelled"] and wait.end == recording.one("embed").end
    assert recording.one("forward").parent == wait.parent


def test_a_batch_has_the_deadline_of_its_most_pressed_member_that_still_waits(recording):
    tickets = []

    async def embed(budget, seconds):
        with request("embed", budget=budget):
            tickets.append(enqueue())
            await asyncio.sleep(seconds)

    async def main():
        waiting = [asyncio.create_task(embed(budget, 30)) for budget in (1000, 100, None)]
        await embed(1, 0)
        with batch("forward", tickets):
            assert len(tickets) == len(waiting) + 1 and 50 < tailsight.time_left() <= 100

    asyncio.run(main())
    with batch("forward", []):
        assert tailsight.time_left() is None


def test_a_batch_states_no_lengths_unless_it_knows_them_all(recording):
    with request("embed"), batch("forward", [enqueue(length=100), enqueue()]):
        pass
    for span in recording.named("forward"):
        assert not {"batch.max_length", "batch.total_length"} & span.attributes.keys()
