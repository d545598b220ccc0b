from charbench.contract import Kind
from charbench.experiment.run_queue import RunQueue
from charbench.schema.spec import RunSpec

SHARED_FIELDS = {
    "options": {},
    "code": {},
    "data": "",
    "recipe": None,
    "budget": None,
    "device": "cpu",
    "engine": "auto",
}


def make_queue():
    kinds = {"mlp": Kind.WINDOW, "ngram": Kind.COUNTS, "gru": Kind.SEQUENCE}
    return RunQueue(
        {
            f"{model}{seed}": RunSpec(model=model, kind=kind, seed=seed, **SHARED_FIELDS)
            for model, kind in kinds.items()
            for seed in range(3)
        }
    )


def test_no_run_waits_for_a_build_while_there_is_other_work():
    queue = make_queue()
    assert [queue.pop(), queue.pop()] == ["gru0", "mlp0"]
    queue.mark_built("mlp0")
    assert [queue.pop(), queue.pop(), queue.pop()] == ["ngram0", "mlp1", "mlp2"]
    queue.mark_built("gru0")
    assert [queue.pop(), queue.pop()] == ["gru1", "gru2"]


def test_run_blocked_on_a_build_is_returned_when_no_other_is_pending():
    queue = make_queue()
    assert len({queue.pop() for _ in range(9)}) == 9
