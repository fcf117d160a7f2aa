"""Tensors that runs share: after a late failure, between queues, and as input and output."""

import backplane as bp
import numpy as np
import pytest
from support.graphs import parse

# An index past the table fails on the device, after a run without waiting has returned.
TOTAL = """g (float[1] sum, float[4] table, int64[1] i) => (y, next) {
    item = Gather(table, i)  next = Add(sum, item)  y = Neg(next)
}"""
GOOD, BAD = np.array([2]), np.array([9])


@pytest.fixture
def runtime():
    return bp.Runtime({"sim.devices": 1, "threads": 1})


def compiled(runtime, text, device="sim"):
    return runtime.compile(bp.Model.parse(parse(text).SerializeToString()), device)


def feed(i, **more):
    return {"sum": np.float32([0]), "table": np.arange(4, dtype=np.float32), "i": i} | more


def step(context, i, wait=False):
    return context.run({"table": np.arange(4, dtype=np.float32), "i": i}, wait=wait)[0]


@pytest.fixture
def counter(runtime):
    """A context whose carried sum is 2."""
    context = bp.Context(compiled(runtime, TOTAL))
    context.carry("next", "sum")
    context.run(feed(GOOD), wait=False)
    return context


@pytest.mark.parametrize("place", ["cpu", "sim"])
@pytest.mark.parametrize("wait", [True, False])
def test_a_late_failure_spoils_neither_its_inputs_nor_other_runs(runtime, place, wait):
    program = compiled(runtime, TOTAL)
    table = bp.from_dlpack(np.arange(4, dtype=np.float32)).to(runtime.device(place))
    failed = [program.run(feed(BAD, table=table), wait=False)[0] for _ in range(3)]
    assert program.run(feed(GOOD, table=table), wait=wait)[0].numpy() == -2
    assert table.numpy().tolist() == [0, 1, 2, 3]
    for y in failed * 2:
        with pytest.raises(bp.Error, match="9"):
            y.numpy()


@pytest.mark.parametrize("seen", [True, False])
def test_a_run_that_reads_a_failed_output_fails(runtime, seen):
    program = compiled(runtime, TOTAL)
    # Dropping an output would wait for its run.
    _y, spoilt = program.run(feed(BAD), wait=False, keep_on_device=True)
    if seen:
        with pytest.raises(bp.Error):
            spoilt.wait()
    with pytest.raises(bp.Error):
        program.run(feed(GOOD, sum=spoilt), wait=False)[0].numpy()
    with pytest.raises(bp.Error):
        program.run(feed(GOOD, sum=spoilt))


@pytest.mark.parametrize("place", ["cpu", "sim"])
@pytest.mark.parametrize("wait", [True, False])
def test_an_output_of_a_failed_run_can_be_filled_again(runtime, place, wait):
    program = compiled(runtime, TOTAL)
    y = bp.from_dlpack(np.float32([7])).to(runtime.device(place))
    program.run(feed(BAD), outputs=[y, None], wait=False)
    program.run(feed(GOOD), outputs=[y, None], wait=wait)
    assert y.numpy() == -2


def test_waiting_for_an_input_waits_for_every_queue_that_reads_it(runtime):
    program = compiled(runtime, "g (float[1] x) => (y) { y = Neg(x) }")
    array = np.float32([1])
    x, contexts = bp.from_dlpack(array), [bp.Context(program) for _ in range(3)]
    outputs = [context.run({"x": x}, wait=False)[0] for context in contexts]
    x.wait()
    array[:] = 5
    assert [y.numpy()[0] for y in outputs] == [-1, -1, -1]


def test_a_late_failure_leaves_carried_state_as_it_was(counter):
    with pytest.raises(bp.Error):
        step(counter, BAD).numpy()
    assert step(counter, GOOD).numpy() == -4


def test_a_failed_step_that_nobody_saw_is_reported_once(counter):
    step(counter, BAD)
    with pytest.raises(bp.Error, match="an earlier run failed"):
        step(counter, GOOD, wait=True)
    assert step(counter, GOOD, wait=True).numpy() == -4


def test_state_that_was_built_on_a_failure_is_lost_until_it_is_passed_again(counter):
    for y in [step(counter, BAD), step(counter, GOOD)]:
        with pytest.raises(bp.Error):
            y.numpy()
    for _ in range(2):
        with pytest.raises(bp.Error, match="carried to 'sum' is lost"):
            step(counter, GOOD)
    counter.run(feed(GOOD))
    assert step(counter, GOOD).numpy() == -4


@pytest.mark.parametrize("device", ["auto", "sim"])
def test_outputs_may_overwrite_inputs_that_other_outputs_pass_on(runtime, device):
    text = """g (float[3] a, float[3] b) => (p, q, r, s) {
        p = Neg(a)  q = Identity(a)  r = Identity(b)  s = Flatten <axis = 0> (a)
    }"""
    memory, r = np.arange(7, dtype=np.float32), np.zeros(3, np.float32)
    outputs = [memory[1:4], memory[4:], r, None]
    s = compiled(runtime, text, device).run({"a": memory[:3], "b": memory[3:6]}, outputs=outputs)[3]
    assert memory.tolist() == [0, 0, -1, -2, 0, 1, 2]
    assert (r.tolist(), s.numpy().tolist()) == ([3, 4, 5], [[0, 1, 2]])


def test_a_run_that_fails_does_not_overwrite_an_input(runtime):
    program, state = compiled(runtime, TOTAL), np.float32([5])
    for i, other in (BAD, None), (GOOD, np.zeros(2, np.float32)):
        with pytest.raises(bp.Error):
            program.run(feed(i, sum=state), outputs=[state, other])
        assert state == 5


def test_outputs_that_overlap_each_other_are_refused(runtime):
    program = compiled(runtime, "g (float[2] x) => (p, q) { p = Neg(x)  q = Abs(x) }", "auto")
    memory = np.zeros(4, np.float32)
    with pytest.raises(bp.Error, match="outputs 'p' and 'q' share memory"):
        program.run({"x": np.float32([1, 2])}, outputs=[memory[1:3], memory[:2]])
    program.run({"x": np.float32([1, 2])}, outputs=[memory[2:], memory[:2]])
    assert memory.tolist() == [1, 2, -1, -2]
