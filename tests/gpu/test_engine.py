"""The engine's CUDA back end against its CPU one: on a GPU, or through the host shim."""

import ctypes
import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import fastnmt
from fastnmt import _native, cuda
from fastnmt.export.pytorch import export_model
from tests.gpu.support import HAS_GPU, needs_gpu, on_the_host
from tests.models.variants import VARIANTS, sources_for, variant
from tests.support import LAPTOP_PRESETS, load_engine, random_sources, tiny_model

pytestmark = pytest.mark.usefixtures("gpu")


def on_gpu(path, precision=None, device="cuda"):
    return _native.Engine(
        _native.ModelReader(str(path)), precision, None, "", device, cuda.prepare()
    )


def both(model, folder, precision=None):
    folder.mkdir(exist_ok=True)
    return load_engine(model, folder), on_gpu(folder / "tiny.safetensors", precision)


def assert_same(engines, sources, **options):
    """Among hundreds of sentences, a GPU's own rounding may turn a near-tie in one of a hundred."""
    options = {"beam_size": 3, "max_length": 6, "attention": True} | options
    expected, found = (engine.search(sources, **options) for engine in engines)
    strays = len(sources) // 100 if HAS_GPU else 0
    assert found.rows == pytest.approx(expected.rows, rel=0.01 * bool(strays))
    for theirs, ours in zip(expected.hypotheses(), found.hypotheses(), strict=True):
        if [one[0] for one in ours] != [one[0] for one in theirs]:
            assert (strays := strays - 1) >= 0, (ours, theirs)
            continue
        for (_, *scores, weights), (_, *right, attention) in zip(ours, theirs, strict=True):
            assert scores == pytest.approx(right, abs=2e-4)
            weights, attention = (np.frombuffer(x, np.float32) for x in (weights, attention))
            np.testing.assert_allclose(weights, attention, atol=1e-4)


def leave_little_memory(shim):
    """Enough for a tiny model's smallest plan, of 256 rows, and for no other."""
    shim.megabytes = shim.megabytes_used + 64


@pytest.mark.parametrize("name", VARIANTS)
def test_every_architecture(name, tmp_path, gpu):
    """Few rows take the fused kernels and the persistent GRU, and many take cuBLAS."""
    model = variant(name)
    engines = both(model, tmp_path)
    for reversed, lengths in enumerate([[1, 9, 2], [1, 2, 3, 4, 5, 13] * 3]):
        if gpu:
            gpu.reversed = reversed
        assert_same(engines, sources_for(model, lengths), n_best=3, max_length=4)


@pytest.mark.parametrize("preset", LAPTOP_PRESETS)
def test_sentences_join_and_leave(preset, tmp_path, gpu):
    """More sentences than fit, each stopping at a length of its own."""
    model = tiny_model(preset, length_ratio=1)
    engines = both(model, tmp_path)
    if gpu:
        leave_little_memory(gpu)
    count = 100 if gpu else 600
    lengths = [1 + i % 5 for i in range(count)]
    prefixes = [[7] * (i * 3 % 4) for i in range(count)]
    sources = sources_for(model, lengths)
    assert_same(engines, sources, beam_size=4, max_length=0, prefixes=prefixes)


@pytest.fixture
def wide(tmp_path):
    """A vocabulary that takes several warps, and that no size of block divides."""
    return both(tiny_model("cgru", vocabulary=1100), tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 1},
        {"beam_size": 12, "n_best": 12, "length_penalty": 0},
        {"gnmt": True, "length_penalty": 0.6, "n_best": 3},
        {"min_length": 5, "no_repeat_ngram": 1},
        {"no_repeat_ngram": 2, "prefixes": [[5, 5], [], [9]]},
        {"sample": True, "n_best": 4, "seed": 3},
        {"sample": True, "n_best": 4, "temperature": 2.5, "min_length": 3, "no_repeat_ngram": 1},
        {"sample": True, "n_best": 4, "temperature": 1e-4},
        {"sample": True, "n_best": 4, "top_k": 7, "temperature": 1.5, "no_repeat_ngram": 1},
        {"sample": True, "top_k": 300, "temperature": 9, "max_length": 2},
        {"sample": True, "top_k": 1, "prefixes": [[5], [], [9, 2]]},
    ],
    ids=lambda options: "-".join(options),
)
def test_decoding_options(wide, options, gpu):
    if gpu:
        gpu.reversed = len(options) % 2
    assert_same(wide, random_sources([3, 1, 7], 1100), **options)


def test_scoring_many_targets_for_a_source(tmp_path, gpu):
    """More than fit in a step, so that several trees share a slot and wait their turn."""
    engines = both(tiny_model("cgru"), tmp_path)
    if gpu:
        leave_little_memory(gpu)
    targets = [[7, 7][: i % 3] + one for i, one in enumerate(random_sources([3, 2, 4] * 130))]
    first, second = random_sources([3, 6])
    sources = [first if i % 10 else second for i in range(len(targets))]
    expected, found = (engine.force(sources, targets) for engine in engines)
    assert found.encoded == 2
    scores = [[one[0][1] for one in results.hypotheses()] for results in (expected, found)]
    assert scores[1] == pytest.approx(scores[0], abs=2e-4)


def test_scoring(wide):
    sources, targets = random_sources([3, 1, 7], 1100), random_sources([2, 9, 1], 1100, seed=1)
    expected, found = (engine.score(sources, targets) for engine in wide)
    assert found == pytest.approx(expected, abs=2e-4)


def test_a_large_vocabulary_and_wide_layers(tmp_path):
    """A block of 1,024 threads chooses, and a product's input takes two tiles."""
    model = tiny_model("bahdanau", vocabulary=9001, encoder_size=7, embedding_size=3)
    assert_same(both(model, tmp_path), [[4, 9000, 0]], max_length=2)
    model = tiny_model("cgru", embedding_size=1030, attention_size=150)
    model.target_embedding /= 10
    assert_same(both(model, tmp_path), [[4, 9, 0]], max_length=2)


def test_the_widest_beam_is_exhaustive(tmp_path):
    engines = both(tiny_model("rnnenc", vocabulary=4), tmp_path)
    assert_same(engines, [[1, 2, 0]], beam_size=256, n_best=30, max_length=4)


@pytest.mark.parametrize(("name", "tokens"), [("cgru", 1025), ("grconv", 257), ("luong", 70)])
def test_the_longest_source_in_the_least_memory(name, tokens, tmp_path, gpu):
    engines = both(tiny_model(name, encoder_size=5, decoder_size=5), tmp_path)
    if gpu:
        leave_little_memory(gpu)
    assert_same(engines, random_sources([tokens, 2]), beam_size=1, max_length=2)


def test_ties_go_to_the_lower_id_and_suppressed_tokens_stay_out(tmp_path):
    model = tiny_model("cgru", vocabulary=600)
    model.target_embedding.zero_(), model.output_bias.zero_()
    file = export_model(model)
    file.manifest["suppressed"] = [1, 3]
    file.save(path := tmp_path / "flat.safetensors")
    engine, options = on_gpu(path), {"beam_size": 4, "n_best": 4, "max_length": 1}
    for unsuppressed, expected in (-1, [0, 2, 4, 5]), (3, [0, 2, 3, 4]):
        [found] = engine.search([[5, 0]], unsuppressed=unsuppressed, **options).hypotheses()
        assert [ids[0] for ids, *_ in found] == expected
        assert [one[1] for one in found] == pytest.approx([-np.log(600)] * 4)
    engines = _native.Engine(_native.ModelReader(str(path))), engine
    assert_same(engines, [[5, 0]], sample=True, n_best=8, top_k=3, max_length=3)


@pytest.mark.parametrize("options", [{"n_best": 3}, {"sample": True, "n_best": 3}])
def test_an_ensemble_with_two_tokenizers(tmp_path, options):
    names = "rnnenc", "cgru", "belinkov-char", "luong-both"
    models = [variant(name) for name in names]
    pairs = [both(model, tmp_path / name) for model, name in zip(models, names, strict=True)]
    engines = [_native.Engine.ensemble(side, [0, 0, 1, 0]) for side in zip(*pairs, strict=True)]
    others = [sources_for(models[2], [4, 1, 2])]
    assert_same(engines, random_sources([2, 6, 3]), other_sources=others, **options)
    with pytest.raises(fastnmt.InputError, match="different devices"):
        _native.Engine.ensemble(pairs[0], [0, 0])


@pytest.mark.parametrize("name", ["cgru", "grconv", "luong"])
@pytest.mark.parametrize(("precision", "dtype"), [("fp16", torch.half), ("bf16", torch.bfloat16)])
def test_16_bits(name, precision, dtype, tmp_path):
    """Matrices are rounded. Nothing else is, but cuBLAS's other factor when there are many rows."""
    model = tiny_model(name)
    engine = both(model, tmp_path, precision)[1]
    for parameter in model.parameters():
        parameter.copy_(parameter.to(dtype) if parameter.dim() == 2 else parameter)
    sources, targets = random_sources([1, 2, 5] * 7), random_sources([4] * 21, seed=1)
    expected = load_engine(model, tmp_path).score(sources, targets)
    assert engine.precision == precision
    assert engine.score(sources[:3], targets[:3]) == pytest.approx(expected[:3], abs=1e-4)
    found = engine.score(sources, targets)
    assert found == pytest.approx(expected, rel=4 * torch.finfo(dtype).eps)
    assert found != pytest.approx(expected, abs=1e-4)


def test_an_int8_file_is_widened(tmp_path):
    export_model(tiny_model("cgru")).with_precision("int8").save(
        path := tmp_path / "int8.safetensors"
    )
    engines = _native.Engine(_native.ModelReader(str(path)), "fp32"), on_gpu(path)
    assert engines[1].precision == "fp32"
    assert_same(engines, random_sources([3, 5]))


def test_threads_take_turns(tmp_path):
    _, engine = both(tiny_model("rnnenc"), tmp_path)

    def search(length):
        return engine.search(random_sources([length, 2]), beam_size=2, max_length=3).hypotheses()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, range(1, 9))) == list(map(search, range(1, 9)))


def test_cancelling_while_running_and_while_waiting(tmp_path):
    engines = both(tiny_model("rnnenc"), tmp_path)
    running, refused = threading.Event(), threading.Event()

    def cancel(_):
        raise KeyError

    def hold(_):
        with pytest.raises(fastnmt.InputError, match="progress callback"):
            engines[1].search([[0]])
        running.set()
        assert refused.wait(60)
        raise KeyError

    endless = {"beam_size": 1, "min_length": 3000}
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(
            engines[1].search, [[0]] * (3000 if HAS_GPU else 1), progress=hold, **endless
        )
        assert running.wait(60)
        with pytest.raises(KeyError):
            engines[1].search([[0]], progress=cancel)
        refused.set()
        assert isinstance(first.exception(), KeyError)
    assert_same(engines, random_sources([3, 5]))


def test_a_forked_child_is_told_why(tmp_path):
    engines = both(tiny_model("rnnenc"), tmp_path)
    if not (child := os.fork()):
        try:
            engines[1].search([[0]])
        except fastnmt.DeviceError as error:
            os._exit(0 if "fork" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(engines, [[4, 0]])


def test_what_is_refused_by_name(tmp_path):
    model = tiny_model("cgru")
    model.target_embedding[3, 4] = 1e5
    export_model(model).save(path := tmp_path / "large.safetensors")
    with pytest.raises(fastnmt.ModelError, match="out of fp16's range; use bf16"):
        on_gpu(path, "fp16")
    with pytest.raises(fastnmt.InputError, match="on a GPU it must be fp32, fp16 or bf16"):
        on_gpu(path, "int8")
    with pytest.raises(fastnmt.DeviceError, match="cuda:99: CUDA sees only"):
        on_gpu(path, device="cuda:99")
    for device in "cuda:", "cuda:-1", "cuda:0x", "cudas", "gpu":
        with pytest.raises(fastnmt.InputError, match="must be cpu, cuda or cuda:N"):
            on_gpu(path, device=device)

    model.target_embedding[3] = 3e38
    engine = both(model, tmp_path)[1]
    with pytest.raises(fastnmt.ModelError, match="logits overflow"):
        engine.search([[4, 0]], prefixes=[[3, 3]])


@on_the_host
def test_a_step_is_one_graph_and_allocates_nothing(tmp_path, shim):
    engine = both(tiny_model("cgru"), tmp_path)[1]
    engine.reserve()
    names = "replays", "waits", "allocations", "launches", "cooperative_launches", "products"

    def count(sentences, steps):
        before = [getattr(shim, name) for name in names]
        engine.search(random_sources([4] * sentences), min_length=steps, max_length=steps)
        return {name: getattr(shim, name) - n for name, n in zip(names, before, strict=True)}

    short, long, batch = count(1, 2), count(1, 7), count(17, 2)
    assert short | {"replays": 7, "waits": 7} == long
    assert (long["allocations"], long["cooperative_launches"], long["products"]) == (0, 2, 0)
    assert (batch["allocations"], batch["cooperative_launches"], batch["replays"]) == (0, 0, 2)
    assert batch["products"] > 0


@on_the_host
def test_little_memory_splits_a_batch_and_none_is_an_error(tmp_path, shim):
    used, sources = shim.megabytes_used, random_sources([2] * 300)

    def steps():
        engine, before = both(tiny_model("rnnenc"), tmp_path)[1], shim.replays
        engine.search(sources, beam_size=1, max_length=1)
        return shim.replays - before

    assert steps() == 1
    leave_little_memory(shim)
    assert steps() == 2
    shim.megabytes = used + 20
    with pytest.raises(fastnmt.DeviceError, match="cuda:0 has too little free memory"):
        steps()


@on_the_host
def test_a_gpu_too_small_for_the_persistent_gru(tmp_path, shim):
    shim.multiprocessors, before = 2, shim.cooperative_launches
    assert_same(both(tiny_model("bahdanau"), tmp_path), random_sources([3, 5]))
    assert shim.cooperative_launches == before


@on_the_host
def test_a_second_gpu_leaves_the_first_alone(tmp_path, shim):
    gc.collect()
    cpu, shim.devices_opened = load_engine(tiny_model("bahdanau"), tmp_path), 0
    engine = on_gpu(tmp_path / "tiny.safetensors", device="cuda:1")
    assert_same([cpu, engine], random_sources([3, 5]))
    assert engine.device == "cuda:1"
    del engine
    context = ctypes.c_void_p()
    shim.loaded.cuCtxGetCurrent(ctypes.byref(context))
    assert shim.devices_opened == 0b10
    assert context.value != 2  # The second's.


@on_the_host
def test_an_error_names_the_operation(tmp_path, shim, monkeypatch):
    engines = both(tiny_model("cgru"), tmp_path)
    shim.refuse_launch = 3
    with pytest.raises(fastnmt.DeviceError, match=r"linear\d+ failed on cuda:0: a planted refusal"):
        engines[1].reserve()
    engines[1].reserve()
    shim.refuse_launch = 1
    with pytest.raises(fastnmt.DeviceError, match="embed1 failed"):
        engines[1].search([[4, 0]])
    shim.fault_in_kernel = 20
    with pytest.raises(fastnmt.DeviceError, match=r"CUDA_LAUNCH_BLOCKING=1 .* a planted fault"):
        engines[1].search([[4, 0]])

    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    engines = both(tiny_model("cgru"), tmp_path)
    assert_same(engines, random_sources([3, 5]))
    shim.fault_in_kernel = 20
    with pytest.raises(fastnmt.DeviceError, match=r"^[a-z_]+\d+ failed on cuda:0: a planted fault"):
        engines[1].search([[4, 0]])


def test_the_built_in_model_from_text():
    expected = fastnmt.Translator(precision="fp32").translate("I am cold.", beam_size=2)
    translator = fastnmt.Translator(device="cuda")
    found = translator.translate("I am cold.", beam_size=2)
    assert (found.text, found.score) == (expected.text, pytest.approx(expected.score, abs=1e-4))
    assert "device='cuda:0'" in repr(translator)


@needs_gpu
def test_a_thousand_sentences_match_the_cpu():
    from fastnmt.benchmark.translation import sample_sentences, share_identical

    lines = sample_sentences()
    lines += [f"{a[:-1]}, and {b}" for a, b in zip(lines[:100], lines[100:], strict=False)]
    expected, found = (
        [one.text for one in fastnmt.Translator(None, device, "fp32").translate(lines)]
        for device in ("cpu", "cuda")
    )
    assert share_identical(expected, found) >= 0.995
