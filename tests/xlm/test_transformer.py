import pytest
import torch
from torch import nn

from fastnmt.ops.functional import NO_TOKEN, dropped_attention, pad
from fastnmt.ops.training import training_kernels
from fastnmt.xlm.models import Classifier
from fastnmt.xlm.transformer import Text
from tests.nn.oracle import assert_near
from tests.xlm.peer import as_transformers
from tests.xlm.support import (
    LANGUAGES,
    TINY,
    assert_rate,
    encoder_decoder,
    pretrained,
    randomized,
    tokenizer,
)


def sentences(*lengths):
    generator = torch.Generator().manual_seed(sum(lengths))
    return pad([[*torch.randint(2, 300, (n - 1,), generator=generator), 0] for n in lengths])


def two_languages():
    """Each row changes its language, and restarts its positions, at a place of its own."""
    tokens = sentences(13, 9, 4)
    steps, switch = torch.arange(13), torch.tensor([[6], [3], [2]])
    return Text(tokens, torch.where(steps < switch, 2, 1), steps - switch * (steps >= switch))


def gradients(loss, model):
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("causal", [False, True])
def test_logits_equal_those_of_transformers(causal):
    pytest.importorskip("transformers")
    model, text = pretrained(), two_languages()
    is_real = text.tokens != NO_TOKEN
    expected = as_transformers(model, causal)(
        text.tokens.clamp(min=0),
        langs=text.languages,
        position_ids=text.positions,
        lengths=is_real.sum(1),
    ).logits
    torch.testing.assert_close(model(text, causal)[is_real], expected[is_real])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("every", [1, 4])
def test_the_loss_on_some_places_equals_plain_float64(causal, every):
    model, text = pretrained(), two_languages()
    answers = torch.full_like(text.tokens, NO_TOKEN)
    answers[:, ::every] = text.tokens[:, ::every]
    loss = model.loss(text, answers, causal)
    found = gradients(loss, model)
    logits = model.double()(text, causal).transpose(1, 2)
    expected = nn.functional.cross_entropy(logits, answers, ignore_index=NO_TOKEN, reduction="sum")
    torch.testing.assert_close(loss, expected.float())
    for ours, theirs in zip(found, gradients(expected, model), strict=True):
        torch.testing.assert_close(ours, theirs.float(), atol=1e-4, rtol=1e-4)


def torchs_decoder_layer(block):
    layer = nn.TransformerDecoderLayer(24, 3, 96, 0.0, "gelu", 1e-12, batch_first=True)
    own, cross = block.attention, block.cross_attention
    for part in ("weight", "bias"):
        query, memory = getattr(cross.first, part), getattr(block.memory, part)
        setattr(layer.self_attn, f"in_proj_{part}", getattr(own.first, part))
        setattr(layer.multihead_attn, f"in_proj_{part}", nn.Parameter(torch.cat([query, memory])))
    layer.self_attn.out_proj, layer.multihead_attn.out_proj = own.second, cross.second
    layer.linear1, layer.linear2 = block.feed_forward.first, block.feed_forward.second
    layer.norm1, layer.norm2, layer.norm3 = own.norm, cross.norm, block.feed_forward.norm
    return layer


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 2**-6)])
@pytest.mark.parametrize("hiding", ["nothing", "padding", "the future"])
def test_attention_with_dropout_equals_float64_with_the_same_mask(hiding, bf16, tolerance):
    inputs = [torch.randn(3, 2, 40, 8, requires_grad=True) for _ in range(3)]
    mask = Text.of(sentences(40, 9, 1), 0).visible() if hiding == "padding" else None
    causal, identity = hiding == "the future", torch.eye(40).expand(3, 2, -1, -1)

    def ours(query, keys, values):
        torch.manual_seed(1)
        with training_kernels(query, bf16):
            return dropped_attention(query, keys, values, mask, 0.25, causal)

    query, keys, values = (x.double() for x in inputs)
    weights = dropped_attention(query, keys, identity.double(), mask, 0, causal)
    is_kept = ours(*inputs[:2], identity) > 0
    assert_rate(is_kept.sum(), (weights > 0).sum(), 0.75)
    upstream = torch.randn(3, 2, 40, 8)
    found, exact = (
        [y, *torch.autograd.grad((y * upstream).sum(), inputs)]
        for y in (ours(*inputs), (weights * is_kept / 0.75) @ values)
    )
    assert_near(found, exact, tolerance)


def test_the_decoder_equals_torchs():
    model, source, target = encoder_decoder(), sentences(5, 8, 2), sentences(7, 3, 1)
    memory = model.encode(source, "de").rows.view(3, 9, -1)
    x = model.decoder.embed(model.opened(target[:, :-1], "fr")).view(3, 7, -1)
    for block in model.decoder.blocks:
        x = torchs_decoder_layer(block)(
            x,
            memory,
            nn.Transformer.generate_square_subsequent_mask(7),
            memory_key_padding_mask=model.opened(source, "de").tokens == NO_TOKEN,
        )
    logits = (x @ model.decoder.tokens.T + model.output_bias)[target != NO_TOKEN]
    torch.testing.assert_close(model(source, target, ("de", "fr")), logits)
    expected = nn.functional.cross_entropy(
        logits, target[target != NO_TOKEN], reduction="sum", label_smoothing=0.1
    )
    torch.testing.assert_close(model.loss(source, target, ("de", "fr"), 0.1), expected)


def test_a_classifier_reads_the_first_state_whatever_its_companions():
    model = randomized(Classifier(TINY, tokenizer(), LANGUAGES, ["a", "b", "c"]))
    batch = sentences(9, 3, 6)
    alone = [model.network(model.opened(row[row >= 0][None], "fr"))[0] for row in batch]
    torch.testing.assert_close(model(model.opened(batch, "fr")), model.head(torch.stack(alone)))
