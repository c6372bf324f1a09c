from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.engine.messages import Abort, Compute, Failure, Result, Urgency
from tests.engine.toy import POISON, collect, expected, generate, run, toy_core

tokens = st.lists(st.integers(0, POISON - 1), max_size=10)
additions = st.fixed_dictionaries(
    {
        "opening": st.sampled_from([[0], [1] * 9, [2, 1] * 7]),
        "rest": tokens,
        "count": st.integers(1, 14),
        "draft": st.sampled_from(["none", "right", "flawed"]),
        "urgency": st.sampled_from(Urgency),
        "priority": st.integers(0, 1),
        "family": st.sampled_from([None, "a"]),
    }
)
actions = st.lists(
    st.one_of(
        additions, st.tuples(st.sampled_from(["step", "abort", "preempt"]), st.integers(0, 9))
    ),
    max_size=40,
)


@settings(max_examples=200)
@given(actions, st.booleans())
def test_any_order_of_events_gives_the_right_tokens_and_leaks_nothing(actions, prefix_caching):
    core, _ = toy_core(prefix_caching=prefix_caching)
    model_scheduler, wanted, results = core.scheduler.by_model["toy"], {}, {}
    for action in actions:
        if isinstance(action, dict):
            id, prompt = str(len(wanted)), action.pop("opening") + action.pop("rest")
            right = wanted[id] = expected(prompt, action["count"])
            drafts = {"none": [], "right": right, "flawed": [*right[:2], POISON, *right[3:]]}
            core.submit(generate(id, prompt, **action | {"draft": drafts[action["draft"]]}))
        elif action[0] == "step":
            for _ in range(action[1]):
                collect(core.step(), results)
        elif action[0] == "abort":
            core.submit(Abort(str(action[1])))
        elif model_scheduler.requests:
            model_scheduler.preempt(
                model_scheduler.requests[action[1] % len(model_scheduler.requests)]
            )
    collect(run(core).values(), results)

    for id, right in wanted.items():
        output = results[id]
        aborted = output.finish_reason == "abort"
        assert ("abort", int(id)) in actions or not aborted
        assert output.tokens == (right[: len(output.tokens)] if aborted else right)
    assert core.load().idle
    assert sorted(model_scheduler.free_rows) == [0, 1, 2]
    assert sorted(model_scheduler.pool.allocate(12)) == list(range(12))


@given(
    st.lists(
        st.tuples(st.sampled_from(["ok", "bad", "step", "abort"]), st.integers(0, 5)), max_size=30
    )
)
def test_any_order_of_jobs_and_aborts_answers_everyone_and_frees_all_encoder_state(actions):
    core, _ = toy_core(context_blocks=8, max_context_length=16)
    tasks, results, dropped = [], {}, set()
    for action, number in actions:
        if action == "step":
            collect(core.step(interrupted=lambda: True), results)
        elif action == "abort":
            core.submit(Abort(f"clip{number}"))
            dropped |= {number} & {*range(len(tasks))}
        else:
            id, urgency = f"clip{len(tasks)}", Urgency(number % 4)
            job = {"urgency": urgency, "cost": 0.4, "context_tokens": 3 * number + 1}
            core.submit(Compute(id=id, model="toy", task=action, **job))
            core.submit(generate(str(len(tasks)), [1, 2], 3, context=id, urgency=urgency))
            tasks.append(action)
    for _ in tasks:  # callers release their clips as they are answered
        collect(run(core).values(), results)
        for index in range(len(tasks)):
            if str(index) in results:
                core.submit(Abort(f"clip{index}"))

    for index, task in enumerate(tasks):
        output = results[str(index)]
        if isinstance(output, Failure):
            causes = {"gone": index in dropped, "bad audio": task == "bad"}
            assert any(applies and cause in output.message for cause, applies in causes.items())
        else:
            assert task == "ok" and output.tokens == expected([1, 2], 3)
    assert core.load().idle


def test_a_request_that_breaks_a_step_fails_alone():
    core, _ = toy_core()
    results = run(core, generate("good", [1], 5), generate("bad", [POISON], 5))
    assert results["good"].tokens == expected([1], 5)
    assert results["bad"].status == 500 and "poisoned" in results["bad"].message
    assert core.load().idle


def test_jobs_run_in_one_batch_and_one_that_fails_fails_alone():
    core, worker = toy_core()
    results = run(core, *(Compute(id=t, model="toy", task=t, cost=0.3) for t in ("a", "bad", "b")))
    assert worker.batches[0] == ["a", "bad", "b"]
    assert (results["a"], results["b"]) == (Result("a", "A"), Result("b", "B"))
    assert isinstance(results["bad"], Failure)


def test_a_worker_that_returns_too_few_results_fails_only_that_work(monkeypatch):
    core, worker = toy_core()
    step = worker.runner.run

    def forgetful(assignments):
        yield
        return [task for task, _ in assignments if task != "lost"]

    monkeypatch.setattr(worker, "compute", forgetful)
    monkeypatch.setattr(
        worker.runner, "run", lambda chunks: step([c for c in chunks if c.request.tokens[0] != 2])
    )
    jobs = [Compute(id=task, model="toy", task=task, cost=0.3) for task in ("kept", "lost")]
    results = run(core, *jobs, generate("good", [1], 5), generate("dropped", [2], 5))
    assert results["kept"].value == "kept" and results["good"].tokens == expected([1], 5)
    assert results["lost"].status == results["dropped"].status == 500
    assert core.load().idle


def test_bad_requests_are_refused_with_their_cause():
    core, _ = toy_core()
    results = run(
        core, generate("empty", [], 1), generate("long", [1] * 45, 1), generate("id", [99], 1)
    )
    assert {failure.status for failure in results.values()} == {400}
    assert "empty" in results["empty"].message and "99" in results["id"].message
    assert "45" in results["long"].message and "40" in results["long"].message


def test_a_right_draft_is_verified_in_one_step():
    core, worker = toy_core()
    right = expected([1], 15)
    assert run(core, generate("a", [1], 15, draft=right))["a"].tokens == right
    assert len(worker.runner.steps) == 1


def test_siblings_compute_their_prompt_once_even_without_prefix_caching():
    core, _ = toy_core(prefix_caching=False)
    family = [generate(id, [1, 2] * 8 + [0], 2, family="f") for id in "abc"]
    results = run(core, *family, generate("stranger", [1, 2] * 8 + [0], 2))
    assert [results[id].cached_tokens for id in [*"abc", "stranger"]] == [0, 16, 16, 0]


def test_only_an_equal_salt_finds_a_cached_prefix():
    core, _ = toy_core()
    found = [
        run(core, generate("a", [1] * 9, 1, cache_salt=salt))["a"].cached_tokens for salt in "xyx"
    ]
    assert found == [0, 0, 8]


def test_an_output_that_only_repeats_itself_is_ended(monkeypatch):
    monkeypatch.setattr("tests.engine.toy.following", lambda tokens: len(tokens) % 3)
    core, _ = toy_core(blocks=100, max_length=400)
    output = run(core, generate("a", [1], 300, sampling={"stop_looping": True}))["a"]
    assert (output.finish_reason, len(output.tokens)) == ("repetition", 48)
