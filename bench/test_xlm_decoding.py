"""An XLM translator's beam search beside `generate` on a BART with the same weights, in fp32."""

from types import SimpleNamespace

import pytest
import torch

from fastnmt.ops.functional import pad
from fastnmt.xlm.decoding import host
from fastnmt.xlm.engine import torch_threads
from fastnmt.xlm.kernels import choose_kernels
from fastnmt.xlm.models import EncoderDecoder
from fastnmt.xlm.transformer import Config

BEAM, STEPS, PAIR, EOS, PAD = 5, 24, ("en", "fr"), 0, 1
SIZES = {"laptop": (Config(256, 3, 4), 8_000), "paper": (Config(1024, 6, 8), 60_000)}


class Vocabulary(SimpleNamespace):
    eos, unk, suppressed = EOS, PAD, list

    def __len__(self):
        return self.size


def as_bart(model):
    """BART has no language embedding, so each half's is added to its positions."""
    from transformers import BartConfig, BartForConditionalGeneration

    config = model.config
    sizes = {"layers": config.layers, "attention_heads": config.heads, "ffn_dim": 4 * config.width}
    peer = BartForConditionalGeneration(
        BartConfig(
            vocab_size=len(model.tokenizer),
            d_model=config.width,
            max_position_embeddings=config.positions,
            **{f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()},
            **dict.fromkeys(["bos_token_id", "eos_token_id", "decoder_start_token_id"], EOS),
            pad_token_id=PAD,
            forced_eos_token_id=None,
        )
    )
    halves = (model.encoder, peer.model.encoder), (model.decoder, peer.model.decoder)
    peer.model.shared.weight.copy_(model.decoder.tokens)
    for (ours, theirs), language in zip(halves, PAIR, strict=True):
        places = ours.positions + ours.languages[model.language(language)]
        theirs.embed_positions.weight[theirs.embed_positions.offset :] = places
        _share(theirs.layernorm_embedding, ours.norm)
        for block, layer in zip(ours.blocks, theirs.layers, strict=True):
            own = layer.self_attn
            _share([own.q_proj, own.k_proj, own.v_proj], block.attention.first)
            _share(own.out_proj, block.attention.second)
            _share(layer.self_attn_layer_norm, block.attention.norm)
            _share(layer.fc1, block.feed_forward.first)
            _share(layer.fc2, block.feed_forward.second)
            _share(layer.final_layer_norm, block.feed_forward.norm)
            if ours is model.decoder:
                cross = layer.encoder_attn
                _share(cross.q_proj, block.cross_attention.first)
                _share([cross.k_proj, cross.v_proj], block.memory)
                _share(cross.out_proj, block.cross_attention.second)
                _share(layer.encoder_attn_layer_norm, block.cross_attention.norm)
    return peer.eval()


def _share(parts, whole):
    parts = parts if isinstance(parts, list) else [parts]
    for name in ("weight", "bias"):
        for part, values in zip(parts, getattr(whole, name).chunk(len(parts)), strict=True):
            getattr(part, name).data = values


@torch.no_grad()
def build(config, vocabulary):
    torch.manual_seed(0)
    model = EncoderDecoder(config, Vocabulary(size=vocabulary), PAIR, [PAIR]).eval()
    model.encoder.tokens = model.decoder.tokens  # As BART ties them.
    for block in model.decoder.blocks:
        block.feed_forward.second.weight *= 8  # Or tied weights would repeat one token for ever.
    return model, as_bart(model)


def rivals(model, peer, sentences, threads, beam=BEAM, steps=STEPS):
    """Both take `steps` steps with a full beam, and leave their best tokens in the results."""
    sources = [[*torch.randint(2, 1000, (18 + i % 5,)).tolist(), EOS] for i in range(sentences)]
    opened = pad([[EOS, *ids] for ids in sources])
    engine = host(model, PAIR, choose_kernels(model, threads, "fp32"))
    results = {}

    def ours():
        with torch_threads(1):  # As in a Translator.
            found = engine.search(sources, beam_size=beam, min_length=steps, max_length=steps)
        results["ours"] = [best[0] for best, *_ in found.hypotheses()]

    @torch.inference_mode()
    def theirs():
        results["theirs"] = peer.generate(
            opened.masked_fill(opened < 0, PAD),
            attention_mask=opened >= 0,
            num_beams=beam,
            min_new_tokens=steps,
            max_new_tokens=steps,
        )[:, 1:].tolist()

    return ours, theirs, results


@pytest.fixture(scope="module", params=SIZES)
def models(request):
    pytest.importorskip("transformers")
    return build(*SIZES[request.param])


@pytest.mark.parametrize("threads", [1, 2], ids=["1 thread", "2 threads"])
@pytest.mark.parametrize("sentences", [1, 32], ids=["1 sentence", "32 sentences"])
def test_beam_search(race, figure, models, sentences, threads):
    with torch_threads(threads):
        ours, theirs, results = rivals(*models, sentences, threads)
        with torch.inference_mode():  # The peer warms up too.
            models[1].generate(torch.tensor([[EOS, 2, EOS]]), num_beams=BEAM, max_new_tokens=2)
        rounds = 5 if models[0].config.width < 1024 else 3 if sentences == 1 else 1
        seconds, peers = race(ours, {"generate": theirs}, rounds)
    same = sum(a == b for a, b in zip(*results.values(), strict=True))
    figure("fastnmt: sentences a second", sentences / seconds)
    figure("transformers: sentences a second", sentences / peers["generate"])
    figure("times transformers", peers["generate"] / seconds, least=2)
    figure("% of the translations that are the same", 100 * same / sentences, least=90)
