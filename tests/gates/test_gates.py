import json

import pytest

from charbench.testing import gates
from charbench.testing.gates import assert_gates


def test_counted_costs_of_every_installed_model_are_the_committed_ones(charbench_gates):
    charbench_gates()


def test_a_baseline_with_flops_of_the_old_definition_must_be_accepted_again(tmp_path):
    path = tmp_path / "gates.json"
    assert_gates(["bigram"], {}, path, accept=True)
    baseline = json.loads(path.read_text())
    (models,) = baseline.values()
    del models["bigram"]["flops_definition"]
    models["bigram"]["flops_per_token"] = 1458
    path.write_text(json.dumps(baseline))
    with pytest.raises(AssertionError, match="counted FLOPs differently") as error:
        assert_gates(["bigram"], {}, path, accept=False)
    assert "1458" not in str(error.value)


def test_other_torch_version_still_checks_parameters_and_fails_in_ci(tmp_path, monkeypatch):
    def check_gates(params, calls):
        costs = {"net": {"params": params, "operator_calls": calls, "flops_definition": 2}}
        monkeypatch.setattr(gates, "count_costs", lambda: costs)
        return assert_gates([], {}, path, accept=False)

    path = tmp_path / "gates.json"
    path.write_text(json.dumps({"other": {"net": {"params": 5, "operator_calls": 7, "flops_definition": 2}}}))
    monkeypatch.delenv("CI", raising=False)
    assert "has operator calls for other" in check_gates(5, 8)
    with pytest.raises(AssertionError, match="params went from 5 to 6"):
        check_gates(6, 7)
    monkeypatch.setenv("CI", "true")
    with pytest.raises(AssertionError, match="has operator calls for other"):
        check_gates(5, 7)


@pytest.mark.parametrize("machine", ["arm64", "aarch64", "AMD64"])
def test_gates_accepted_on_another_platform_pass_in_ci(tmp_path, monkeypatch, machine):
    def check_gates_on(machine, params, calls, accept=False):
        costs = {"net": {"params": params, "operator_calls": calls, "flops_definition": 2}}
        monkeypatch.setattr(gates, "count_costs", lambda: costs)
        monkeypatch.setattr(gates.platform, "machine", lambda: machine)
        return assert_gates([], {}, tmp_path / "gates.json", accept)

    monkeypatch.setenv("CI", "true")
    check_gates_on(machine, 5, 7, accept=True)
    assert "not for torch" in check_gates_on("x86_64", 5, 8)
    with pytest.raises(AssertionError, match="params went from 5 to 6"):
        check_gates_on("x86_64", 6, 8)

    check_gates_on("x86_64", 5, 8, accept=True)
    assert check_gates_on(machine, 5, 7) is check_gates_on("x86_64", 5, 8) is None
    check_gates_on(machine, 5, 9, accept=True)  # invalidates the other platform's baseline
    assert "not for torch" in check_gates_on("x86_64", 5, 10)
