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


def test_a_batch_has_the_deadline_of_its_most_pressed_member(recording):
    tickets = []
    for budget in (1000, 100, None):
        with request("embed", budget=budget):
            tickets.append(enqueue())
    with batch("forward", tickets):
        assert 50 < tailsight.time_left() <= 100
    with batch("forward", []):
        assert tailsight.time_left() is None
