"""Whether a function takes a batch or one row never depends on the batch being square."""

import warnings
from contextlib import nullcontext

import pennylane as qml
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from tests.layers.torch_layer.pairs import pair, rows

pytestmark = pytest.mark.filterwarnings("error:.*mixes the rows")
MATRIX = torch.tensor([[0.3, 0.9, -0.4], [1.1, 0.2, 0.7], [-0.6, 0.5, 0.8]], dtype=torch.float64)


def embedding(angles_of, calls=None):
    def circuit(inputs, weight):
        if calls is not None:
            calls.append(inputs.shape)
        angles = angles_of(inputs)
        if isinstance(angles, list):
            for wire, angle in enumerate(angles):
                qml.RX(angle, wire)
        else:
            qml.AngleEmbedding(angles, range(3))
        qml.CRY(weight, [1, 0]), qml.CNOT([2, 0])
        return qml.expval(qml.Z(0))

    return pair(circuit, {"weight": ()})


def written_into(x):
    angles = torch.zeros_like(x)
    for k in range(3):
        angles[k] = x[k].sin()
    return [angles[0], angles[1], angles[2]]


FOR_BATCHES = {
    "plain": lambda x: x,
    "softmax": lambda x: x.softmax(-1),
    "row norm": lambda x: x / x.norm(dim=-1, keepdim=True),
    "columns": lambda x: list(functional.softplus(x).t()),
    "stacked rows": lambda x: (
        torch.stack([row.cumsum(0) for row in x]) if x.dim() > 1 else x.cumsum(0)
    ),
    "numpy": lambda x: x.detach().numpy() ** 2,
}
FOR_ONE_ROW = {
    "indices": lambda x: [x[0], x[1] * x[2], x[2]],
    "loop": list,
    "after an unknown function": lambda x: list(functional.softplus(x)),
    "normalised": lambda x: list(x / x.norm()),
    "matrix, then indices": lambda x: list(MATRIX @ x),
    "assigned": written_into,
}
#: Without side effects, further calls may settle these.
PURE_FOR_ONE_ROW = {
    "sum": lambda x: [x.sum(0)] * 3,
    "numpy": lambda x: list(x.detach().numpy()),
    "stacked": lambda x: torch.stack([x[0].sin(), x[1].cos(), x[2]]),
    "sliced": lambda x: x[:2],
    "all but the first": lambda x: x if len(x) < 2 else torch.stack([x[1], x[2]]),
}
MIXING = {
    "norm": lambda x: x / x.norm(),
    "range": lambda x: (x - x.min()) / (x.max() - x.min()),
    "mean": lambda x: x - x.mean(0),
}
PURE_MIXING = {
    "softmax": lambda x: x.softmax(0),
    "flip": lambda x: x.flip(0),
    "length": lambda x: x / len(x),
}
ORDERS = [(3, 3, 5, 2), (5, 3, 1, 3)]


@pytest.mark.parametrize("counts", ORDERS)
@pytest.mark.parametrize("name", FOR_BATCHES)
def test_a_function_for_batches_is_called_as_often_as_in_pennylane(name, counts):
    calls = []
    for layers in (embedding(FOR_BATCHES[name]), embedding(FOR_BATCHES[name], calls)):
        for count in counts:
            x = rows(count, 3)
            assert_close(*(layer(x) for layer in layers))
    assert calls == [(count, 3) for count in counts for _ in range(2)]


@pytest.mark.parametrize("counts", ORDERS)
@pytest.mark.parametrize("function", FOR_ONE_ROW.values(), ids=FOR_ONE_ROW)
@pytest.mark.parametrize("calls", [None, []], ids=["pure", "counting"])
def test_a_function_for_one_row_gives_the_loops_results(function, counts, calls):
    ours, theirs = embedding(function, calls)
    for count in counts:
        x = rows(count, 3)
        assert_close(ours(x), torch.stack([theirs(row) for row in x]))


@pytest.mark.parametrize("counts", [*ORDERS, (1, 2, 3), (2, 1)])
@pytest.mark.parametrize("name", PURE_FOR_ONE_ROW)
def test_so_does_one_that_hides_which_dimension_it_reads(name, counts):
    test_a_function_for_one_row_gives_the_loops_results(PURE_FOR_ONE_ROW[name], counts, None)


@pytest.mark.parametrize("counts", ORDERS)
@pytest.mark.parametrize(
    ("function", "calls"),
    [(each, None) for each in [*MIXING.values(), *PURE_MIXING.values()]]
    + [(each, []) for each in MIXING.values()],
)
def test_two_readings_give_pennylanes_result_and_one_warning(function, calls, counts):
    ours, theirs = embedding(function, calls)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for count in counts:
            x = rows(count, 3)
            assert_close(ours(x), theirs(x))
        assert_close(torch.vmap(ours)(x), torch.stack([theirs(row) for row in x]))
    assert sum("torch.vmap" in str(each.message) for each in caught) == 1


def test_a_function_that_can_only_mix_rows_gets_no_warning():
    ours, theirs = embedding(lambda x: x - x[:, :1].mean())
    for count in ORDERS[0]:
        x = rows(count, 3)
        assert_close(ours(x), theirs(x))


def test_a_matrix_that_fits_rows_and_features_follows_earlier_batches_or_is_refused():
    ours, theirs = embedding(lambda x: MATRIX @ x)
    square = rows(3, 3)
    loop = torch.stack([theirs(row) for row in square])
    with pytest.raises(ValueError, match=r"two ways.*torch\.vmap"):
        ours(square)
    assert_close(torch.vmap(ours)(square), loop)
    ours(rows(5, 3))
    assert_close(ours(square), loop)


@pytest.mark.parametrize("counts", ORDERS)
def test_a_tensor_with_a_value_for_each_row(counts):
    context = {}
    ours, theirs = embedding(lambda x: x.softmax(-1) * context["time"][:, None])
    for count in counts:
        x, context["time"] = rows(count, 3), rows(count).detach()
        assert_close(ours(x), theirs(x))


LENGTHS = {
    "len": len,
    "shape": lambda x: x.shape[0],
    "size": lambda x: x.size(0),
    "numel": lambda x: x.numel() // 3,
    "pennylane": lambda x: qml.math.shape(x)[0],
}


def test_a_square_batch_that_pennylane_would_transpose_warns():
    ours, theirs = embedding(lambda x: torch.stack([x[0], x[1], x[2]], -1))
    x = rows(3, 3)
    with pytest.warns(UserWarning, match="mix up its rows and features"):
        assert_close(ours(x), torch.stack([theirs(row) for row in x]))


needs_compiler = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="compile and export are supported from torch 2.13"
)


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize("name", LENGTHS)
def test_transforms_give_the_function_the_real_length(name):
    torch.compiler.reset()
    length = LENGTHS[name]
    ours, theirs = embedding(lambda x: x * (2.0 if length(x) == 8 else 1.0))
    compiled = torch.compile(ours, backend="eager")
    for count in (6, 7, 8, 3):
        x = rows(count, 3).detach()
        exported = torch.export.export(ours, (x,)).module()
        for found in (torch.func.vjp(ours, x)[0], compiled(x), exported(x)):
            assert_close(found, theirs(x))


@needs_compiler
@pytest.mark.parametrize("threshold", [8, 100, None])
def test_an_export_for_any_length_is_refused_if_the_gates_depend_on_it(threshold):
    def angles(x):
        return 2 * x if threshold and len(x) >= threshold else x.reshape(len(x), -1)

    ours, theirs = embedding(angles)
    dynamic = [{0: torch.export.Dim("rows")}]
    with pytest.raises(RuntimeError, match="dynamic shapes") if threshold else nullcontext():
        program = torch.export.export(ours, (rows(10, 3).detach(),), dynamic_shapes=dynamic)
    if not threshold:
        x = rows(4, 3)
        assert_close(program.module()(x), theirs(x))
