"""`patch` and `qtorch run`, for code that is not edited."""

import os
import pickle
import subprocess
import sys
import textwrap

import pennylane as qml
import pytest
import torch
from qiskit_machine_learning import connectors
from torch.testing import assert_close

import qtorch
from tests.training.commands import ENVIRONMENT, run


def names():
    return qml.QNode, qml.qnode, qml.qnn.TorchLayer, connectors.TorchConnector


def circuit(inputs, weight):
    qml.RY(weight * inputs[..., 0], 0)
    return qml.expval(qml.Z(0))


def test_names_are_ours_only_inside_the_block():
    ours, before = (qtorch.QNode, qtorch.qnode, qtorch.TorchLayer, qtorch.TorchConnector), names()
    assert not set(ours) & set(before)
    with qtorch.patch():
        with qtorch.patch():
            assert names() == ours
        assert names() == ours
    assert names() == before


def test_what_was_built_stays_fast_and_can_be_stored():
    with qtorch.patch():
        layer = qml.qnn.TorchLayer(qml.qnode(qml.device("default.qubit"))(circuit), {"weight": ()})
        stored = pickle.dumps(layer)
    x = torch.rand(3, 1)
    for each in (layer, pickle.loads(stored)):
        assert type(each) is qtorch.TorchLayer
        assert_close(each(x), torch.cos(layer.weight * x[:, 0]))


def test_earlier_qnodes_go_on_working_inside_the_block():
    earlier, given = (
        qml.QNode(circuit, qml.device("default.qubit")),
        (torch.ones(1), torch.ones(())),
    )
    drawing = qml.draw(earlier)(*given)
    with qtorch.patch():
        assert isinstance(earlier, qml.QNode)
        assert qml.draw(earlier)(*given) == drawing
        assert type(qml.compile(earlier)) is type(pickle.loads(pickle.dumps(earlier)))
    assert not isinstance(earlier, qtorch.QNode)


def run_script(folder, source, *args):
    (folder / "helper.py").write_text("SCALE = 2.0\n")
    (folder / "train.py").write_text(textwrap.dedent(source).lstrip())
    command = [sys.executable, "-m", "qtorch", "run", str(folder / "train.py"), *args]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | ENVIRONMENT)


def test_a_script_runs_as_under_python_and_its_circuits_are_listed(tmp_path):
    source = """
        import pickle, random, sys
        import pennylane as qml, torch
        from pennylane import qnode
        from helper import SCALE

        @qnode(qml.device("default.qubit"))
        def steady(theta):
            qml.RX(SCALE * theta, 0)
            return qml.expval(qml.Z(0))

        @qnode(qml.device("default.qubit"))
        def drawn(theta):
            qml.RX(theta + random.random(), 0)
            return qml.expval(qml.Z(0))

        class Own: ...

        if __name__ == "__main__":
            pickle.loads(pickle.dumps(Own()))
            print(sys.argv[1:], [float(steady(torch.zeros(()))) for _ in range(3)])
            drawn(torch.zeros(()))
            sys.exit(3)
    """
    result = run_script(tmp_path, source, "--help", "a b")
    assert (result.returncode, result.stdout) == (3, "['--help', 'a b'] [1.0, 1.0, 1.0]\n")
    script = tmp_path / "train.py"
    assert f"steady ({script}:6): 3 calls, traced\n" in result.stderr
    assert f"drawn ({script}:11): 1 call, recorded at every call\n    because" in result.stderr


def test_an_error_gives_the_scripts_own_traceback(tmp_path):
    result = run_script(tmp_path, "1 / 0")
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr
    assert "runpy" not in result.stderr
    assert "called no QNode" in result.stderr


def test_a_script_knows_its_whole_path(tmp_path):
    (tmp_path / "train.py").write_text("import sys; print(__file__, sys.argv[0])")
    command = [sys.executable, "-m", "qtorch", "run", "train.py"]
    printed = subprocess.check_output(
        command, cwd=tmp_path, env=os.environ | ENVIRONMENT, text=True
    )
    assert printed.split()[0] == str(tmp_path / "train.py")


def test_a_missing_script_patches_nothing():
    result = run("run absent.py")
    assert result.status == 1
    assert "there is no script 'absent.py'" in result.err
    assert qml.QNode is not qtorch.QNode


def test_a_fallback_warns_at_the_users_line_and_keeps_its_reason():
    @qtorch.qnode(qml.device("default.qubit"))
    def lossy(theta):
        qml.RX(theta, 0)
        qml.QubitUnitary(torch.eye(2) * 0.9, 0)
        return qml.expval(qml.Z(0))

    with pytest.warns(qtorch.backends.FallbackWarning) as caught:
        lossy(torch.zeros(()))
    assert caught[0].filename == __file__
    for _ in range(10):
        lossy(torch.zeros(()))
    assert "not unitary" in repr(lossy)
