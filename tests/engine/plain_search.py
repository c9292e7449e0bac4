"""The rules of docs/decoding.md, one hypothesis at a time, over PyTorch models."""

import math
from functools import cache

import torch

from fastnmt.ops.functional import pad

EOS = 0


def next_log_probs(members):
    """For (model, source) pairs: a function from the tokens so far to each next one's log p."""

    @cache
    @torch.no_grad()
    def after(ids):
        logits = [
            model(pad([source]), torch.tensor([len(source)]), pad([[*ids, EOS]]))[-1].double()
            for model, source in members
        ]
        return torch.stack(logits).softmax(-1).mean(0).log().tolist()

    return after


def allowed(after, ids, prefix=(), min_length=0, no_repeat_ngram=0):
    """(log p, token) for what may follow `ids`."""

    def may_follow(token):
        if len(ids) < len(prefix):
            return token == prefix[len(ids)]
        longer, n = (*ids, token), no_repeat_ngram
        earlier = [ids[i : i + n] for i in range(len(ids) - n + 1)] if n else []
        return longer[-n:] not in earlier and (token != EOS or len(ids) >= min_length)

    return [(log_prob, token) for token, log_prob in enumerate(after(ids)) if may_follow(token)]


def beam_search(after, max_length, beam_size, length_penalty=1.0, gnmt=False, **rules):
    """(ids, log p, score), best first. It never stops early."""

    def score(hypothesis):
        ids, log_prob = hypothesis
        length = (5 + len(ids) - (ids[-1] == EOS)) / 6 if gnmt else len(ids)
        return log_prob / length**length_penalty

    live, finished = [((), 0.0)], []
    for _ in range(max_length):
        longer = [
            ((*ids, token), total + log_prob)
            for ids, total in live
            for log_prob, token in allowed(after, ids, **rules)
        ]
        if gnmt:
            beam = sorted(finished + longer, key=score, reverse=True)[:beam_size]
        else:
            beam = finished + sorted(longer, key=lambda h: -h[1])[: beam_size - len(finished)]
        live = [h for h in beam if h[0][-1] != EOS]
        finished = [h for h in beam if h[0][-1] == EOS]
    return [(list(h[0]), h[1], score(h)) for h in sorted(finished + live, key=score, reverse=True)]


def sampling_chances(after, max_length, temperature=1.0, top_k=0, ids=(), **rules):
    """Every possible sample's probability."""
    if len(ids) == max_length or ids[-1:] == (EOS,):
        return {ids: 1.0}
    options = sorted(allowed(after, ids, **rules), reverse=True)[: top_k or None]
    weights = {token: math.exp(log_prob / temperature) for log_prob, token in options}
    total = sum(weights.values())
    return {
        sample: weight / total * chance
        for token, weight in weights.items()
        for sample, chance in sampling_chances(
            after, max_length, temperature, top_k, (*ids, token), **rules
        ).items()
    }
