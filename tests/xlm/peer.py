"""The same network in `transformers`."""

import torch


def as_transformers(model, causal):
    from transformers import XLMConfig, XLMWithLMHeadModel

    config, network = model.config, model.network
    peer = XLMWithLMHeadModel(
        XLMConfig(
            vocab_size=len(model.tokenizer),
            emb_dim=config.width,
            n_layers=config.layers,
            n_heads=config.heads,
            dropout=config.dropout,
            attention_dropout=config.attention_dropout,
            max_position_embeddings=config.positions,
            n_langs=len(model.languages),
            causal=causal,
        )
    )
    weights = {
        "embeddings.weight": network.tokens,
        "position_embeddings.weight": network.positions,
        "lang_embeddings.weight": network.languages,
    }
    modules = {"layer_norm_emb": network.norm}
    for i, block in enumerate(network.blocks):
        for part, joined in block.attention.first.named_parameters():
            for name, third in zip("qkv", joined.chunk(3), strict=True):
                weights[f"attentions.{i}.{name}_lin.{part}"] = third
        modules |= {
            f"attentions.{i}.out_lin": block.attention.second,
            f"layer_norm1.{i}": block.attention.norm,
            f"ffns.{i}.lin1": block.feed_forward.first,
            f"ffns.{i}.lin2": block.feed_forward.second,
            f"layer_norm2.{i}": block.feed_forward.norm,
        }
    for name, module in modules.items():
        weights |= dict(module.named_parameters(name))
    peer.transformer.load_state_dict(weights)
    with torch.no_grad():
        peer.pred_layer.proj.bias.copy_(model.output_bias)
    assert peer.pred_layer.proj.weight is peer.transformer.embeddings.weight
    return peer.train(model.training)
