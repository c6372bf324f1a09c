"""A model without arithmetic, for driving the real core, scheduler and blocks at random.

Its cache holds each token's history, so a block that is shared, reused or freed wrongly changes
the output.
"""

import zlib

from antiphon.config.engine import EngineArgs
from antiphon.engine.core import EngineCore
from antiphon.engine.execution.runner import Sampled
from antiphon.engine.messages import Generate, Sampling, Tokens
from antiphon.engine.scheduling.model_scheduler import Capacity
from antiphon.engine.worker import Worker
from antiphon.models.decoder import slots_of

VOCABULARY = 4
POISON = 3  # a prompt that starts with it breaks the step


def following(tokens):
    return zlib.crc32(bytes(tokens)) % POISON


def expected(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(following(tokens))
    return tokens[len(prompt) :]


class ToyRunner:
    grammars = memory = None
    vocab_size = VOCABULARY

    def __init__(self, capacity):
        self.capacity, self.model = capacity, self
        self.cache = {}
        self.steps = []

    def run(self, chunks):
        if any(chunk.request.tokens[0] == POISON for chunk in chunks):
            raise ArithmeticError("poisoned")
        assert sum(chunk.size for chunk in chunks) <= self.capacity.max_step_tokens
        assert len({chunk.request.row for chunk in chunks}) == len(chunks)
        self.steps.append({chunk.request.command.id: chunk.size for chunk in chunks})
        results = []
        for chunk in chunks:
            tokens = [*chunk.request.tokens[: chunk.end], *chunk.draft]
            slots = slots_of(chunk.request.blocks, 0, len(tokens), self.capacity.block_size)
            for at in range(chunk.start, len(tokens)):
                self.cache[slots[at]] = tokens[: at + 1]
            assert [self.cache[slot] for slot in slots] == [
                tokens[: i + 1] for i in range(len(slots))
            ]
            ends = range(chunk.end, chunk.end + chunk.samples)
            results.append(Sampled([following(tokens[:end]) for end in ends], []))
        return results


class ToyWorker(Worker):
    def __init__(self, capacity):
        self.runner = ToyRunner(capacity)
        self.batches = []

    def compute(self, assignments):
        self.batches.append(tasks := [task for task, _ in assignments])
        yield
        if "bad" in tasks:
            raise ArithmeticError("bad audio")
        yield
        return [task.upper() for task, _ in assignments]


def toy_core(**capacity):
    sizes = {"rows": 3, "blocks": 12, "block_size": 4, "max_length": 40, "max_step_tokens": 24}
    worker = ToyWorker(Capacity(**sizes | capacity))
    return EngineCore(EngineArgs(disable_log_stats=True), {"toy": lambda _: worker}), worker


def generate(id, prompt, count, *, model="toy", sampling=None, **fields):
    rules = Sampling(max_tokens=count, **sampling or {})
    return Generate(id=id, model=model, prompt=prompt, sampling=rules, **fields)


def collect(outputs, into):
    for output in outputs:
        if isinstance(output, Tokens) and isinstance(into.get(output.id), Tokens):
            into[output.id].extend(output)
        else:
            into[output.id] = output
    return into


def run(core, *commands):
    """Each id's whole output, once the core has nothing left to do."""
    for command in commands:
        core.submit(command)
    results = {}
    for _ in range(10_000):
        if not core.busy:
            return results
        collect(core.step(), results)
    raise AssertionError("the core makes no progress")
