from collections import Counter
from dataclasses import replace

import pytest

from antiphon.engine.jobs import Job, JobBatch
from antiphon.engine.messages import Compute, Urgency
from antiphon.engine.scheduling.model_scheduler import Capacity
from antiphon.engine.scheduling.request import Request
from antiphon.engine.scheduling.scheduler import STEP_SECONDS, Scheduler
from tests.engine.toy import generate

CAPACITY = Capacity(rows=4, blocks=900, block_size=16, max_length=9000, max_step_tokens=512)


def scheduler_with(*commands, models=("toy", "other")):
    scheduler = Scheduler(dict.fromkeys(models, CAPACITY))
    for serial, command in enumerate(commands):
        scheduler.add(Request(command, serial, seed=0, arrived=0), now=0)
    return scheduler


def step(scheduler, now):
    """Carry out a plan without a model. Returns the tokens that each request was given."""
    model, chunks = scheduler.schedule(now)
    for chunk in chunks:
        scheduler.by_model[model].advance(chunk, [chunk.end][: chunk.samples])
    return {chunk.request.command.id: chunk.size for chunk in chunks}


def test_a_final_goes_first_and_takes_only_partials_along():
    scheduler = scheduler_with(
        generate("upload", [1], 99, urgency=Urgency.BULK),
        generate("final", [1], 99, urgency=Urgency.FINAL),
        generate("partial", [1], 99, urgency=Urgency.PARTIAL),
    )
    assert step(scheduler, 0) == {"final": 1, "partial": 1}


@pytest.mark.parametrize("stream", [False, True])
def test_uploads_are_all_encoded_before_they_are_decoded_unless_someone_watches(stream):
    scheduler = Scheduler({"toy": replace(CAPACITY, context_blocks=8, max_context_length=16)})
    scheduler.add(
        Request(generate("upload", [1], 9, urgency=Urgency.BULK, stream=stream), 0, 0, 0), 0
    )
    for id in "abcdef":
        command = Compute(id=id, model="toy", task=id, urgency=Urgency.BULK, context_tokens=16)
        scheduler.add(Job(command), 0)
    encoded = 0
    while isinstance(plan := scheduler.schedule(encoded), JobBatch):
        for job in scheduler.end(plan):
            scheduler.complete(job)
            encoded += 1
    assert encoded == (1 if stream else 4)  # which fill the room that uploads may take


def test_endless_urgent_work_starves_nobody():
    scheduler = scheduler_with(
        generate("final", [1], 999, urgency=Urgency.FINAL),
        generate("upload", [1], 999, urgency=Urgency.BULK, model="other"),
    )
    served = Counter(id for tick in range(300) for id in step(scheduler, tick / 100))
    assert 3 <= served["upload"] <= 10


def test_equals_get_the_same_time_however_long_their_steps_are():
    scheduler = scheduler_with(
        generate("final", [1], 999, urgency=Urgency.FINAL),
        generate("reply", [1], 999, urgency=Urgency.FINAL, model="other"),
    )
    seconds, spent = {"final": 0.004, "reply": STEP_SECONDS}, Counter()
    while spent.total() < 2:
        [id] = step(scheduler, spent.total())
        spent[id] += seconds[id]
    assert 0.4 < spent["final"] / spent.total() < 0.6


@pytest.mark.parametrize(
    ("first", "second"), [(Urgency.FINAL, Urgency.VOICE), (Urgency.VOICE, Urgency.REPLY)]
)
def test_hearing_goes_before_speaking_and_speaking_before_writing(first, second):
    scheduler = scheduler_with(
        generate("first", [1], 999, urgency=first),
        generate("second", [1], 999, urgency=second, model="other"),
    )
    served = Counter(id for tick in range(100) for id in step(scheduler, tick / 50))
    assert 10 <= served["second"] <= 40


def test_a_long_prompt_is_chunked_beside_a_stream():
    commands = generate("stream", [1], 99), generate("long", [2] * 2000, 1)
    scheduler = scheduler_with(*commands, models=["toy"])
    assert [step(scheduler, 0) for _ in range(2)] == [{"stream": 1, "long": 511}] * 2


@pytest.mark.parametrize(("models", "later"), [(["toy"], 512), (["toy", "other"], 300)])
def test_steps_are_short_while_someone_is_live_and_bounded_beside_another_model(models, later):
    command = generate("long", [2] * 8000, 1, urgency=Urgency.PARTIAL)
    scheduler = scheduler_with(command, models=models)
    for _ in range(10):
        tokens = step(scheduler, 0)["long"]
        scheduler.observe("toy", tokens, tokens * STEP_SECONDS / 30)
    assert tokens == 30
    assert step(scheduler, 60) == {"long": later}


def test_a_model_that_has_not_been_timed_starts_with_a_small_step():
    assert step(scheduler_with(generate("long", [2] * 2000, 1)), 0) == {"long": 80}


def test_a_lower_priority_number_takes_the_row_of_a_higher_one():
    scheduler = scheduler_with(*(generate(id, [1], 99, priority=5) for id in "abcd"))
    step(scheduler, 0)
    scheduler.add(Request(generate("vip", [1], 99), 9, seed=0, arrived=0), now=0)
    assert set(step(scheduler, 0)) == {"a", "b", "c", "vip"}
