from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tinygrad_bp import nn, optim, state

X = np.linspace(-1, 1, 12).reshape(6, 2)
FIXTURES = Path(__file__).parent / "fixtures"


def build(seed, algorithm=optim.Adam, width=3):
    net = nn.Sequential(
        nn.BPNetwork([2, 4, width], rng=seed), nn.BatchNorm1d(width), nn.Dropout(0.2, rng=seed)
    )
    opt = algorithm(net.parameters(), lr=0.05)
    return net, opt, optim.CosineAnnealingLR(opt, 20)


def train(net, opt, schedule, steps):
    for _ in range(steps):
        opt.zero_grad()
        loss = nn.mse_loss(net(X), np.sin(X @ np.ones((2, 3))))
        loss.backward()
        opt.step()
        schedule.step()
    return loss.item()


def states(parts):
    return [part.state_dict() for part in parts]


@pytest.fixture
def saved(tmp_path):
    net, *others = parts = build(0)
    train(*parts, 3)
    net.save(tmp_path / "net.npz", *others)
    return tmp_path / "net.npz"


def nesterov(params, lr):
    return optim.SGD(params, lr, 0.9, nesterov=True)


@pytest.mark.parametrize("algorithm", [nesterov, optim.Adam, optim.RMSprop, optim.Rprop])
def test_training_resumes_bit_for_bit(algorithm, tmp_path):
    first, second = build(0, algorithm), build(1, algorithm)
    train(*first, 5)
    first[0].save(tmp_path / "checkpoint", *first[1:])
    second[0].load(tmp_path / "checkpoint", *second[1:])
    assert train(*first, 5) == train(*second, 5)
    assert_equal(states(first), states(second))


def test_an_optimiser_takes_on_the_saved_settings():
    params = [nn.Parameter(1)]
    opt = optim.Adam(params)
    opt.load_state_dict(optim.Adam(params, 0.3, (0.5, 0.6), weight_decay=1).state_dict())
    assert (opt.lr, opt.betas, opt.weight_decay) == (0.3, (0.5, 0.6), 1)


def test_a_file_of_format_1_opens_whole():
    net, *others = parts = build(1)
    net.load(FIXTURES / "format_1.npz", *others)
    twin = build(0)
    train(*twin, 3)
    for loaded, expected in zip(states(parts), states(twin), strict=True):
        for name in expected:
            assert_allclose(loaded[name], expected[name], rtol=1e-9, atol=1e-12)
    assert net[2].counter.item() == twin[0][2].counter.item()


def test_the_present_format_has_a_fixture():
    assert (FIXTURES / f"format_{state.FORMAT_VERSION}.npz").exists()


def rewrite(path, **changes):
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | changes)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"0.layers.0.weight") + 200] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (flip_a_byte, "damaged"),
        (lambda path: path.write_text("a,b\n1,2\n"), "not a file that tinygrad_bp saved"),
        (lambda path: np.savez(path, a=[1]), "not a file that tinygrad_bp saved"),
        (lambda path: rewrite(path, pickled=np.array([print])), "not a file"),
        (lambda path: rewrite(path, tinygrad_bp_format=99), "version 99.*Upgrade"),
        (lambda path: rewrite(path, **{"scheduler/epoch": [1, 2]}), "'epoch' has shape"),
        (lambda path: build(0)[0].save(path), "no optimizer state"),
        (lambda path: build(0, width=5)[0].save(path), r"shape \(4, 5\), not \(4, 3\)"),
        (lambda path: build(0)[0].save(path, *build(0, optim.AdamW)[1:]), "'Adam.lr' is missing"),
        (lambda path: nn.Linear(1, 1).save(path), "is missing"),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(saved, spoil, words):
    spoil(saved)
    net, *others = parts = build(1)
    before = states(parts)
    with pytest.raises(ValueError, match=words):
        net.load(saved, *others)
    assert_equal(states(parts), before)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def run_out_of_space(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", run_out_of_space)
    with pytest.raises(OSError, match="No space"):
        build(1)[0].save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_state_dict_is_a_copy_both_ways():
    net = nn.Linear(1, 1)
    saved = net.state_dict()
    saved["weight"][...] = 5
    assert net.weight.item() != 5
    net.load_state_dict(saved)
    saved["weight"][...] = 6
    assert net.weight.item() == 5
