"""`init: induction`: a GPT-2 that starts by copying the output of an earlier example with the same inputs.

It knows nothing of the task, and is only a start: every weight set here is trained. The residual stream is cut into
blocks of a head's width. The first holds the token, the next ones the inputs that the look-back heads fetch, and the
last the position.
"""

import torch
from transformers import PreTrainedModel
from transformers.models.gpt2.modeling_gpt2 import GPT2Attention

from data_builders.errors import TaskDescError
from hf_taskdesc.models import look_back

_TOKEN_STD = 0.5
_FETCH = 0.58  # the scale of values and of outputs, at which an input arrives as large as a token's own embedding
_MATCH = 8.0  # the attention score of equal inputs, and the penalty for attending to an input
_COPY = 0.7  # the scale of the last layer's values and outputs
_LOGITS = 0.15  # the head is the embeddings times this
_MLP_SCALE = 2.0  # relative to `fan_in`


@torch.no_grad()
def install(model: PreTrainedModel) -> None:
    """Rewrite the trained weights of a new model whose look-back heads attend to the inputs."""
    config, body, heads = model.config, model.transformer, look_back.heads_of(model.config)
    if config.n_layer < 2 or config.n_head < heads + 2:
        raise TaskDescError(
            f"init: induction needs n_layer of at least 2, and with {heads} look-back heads, n_head of at least "
            f"{heads + 2}."
        )
    head_width = config.n_embd // config.n_head
    tokens = torch.nn.init.orthogonal_(torch.empty(config.vocab_size, head_width))
    body.wte.weight.zero_()
    body.wte.weight[:, :head_width] = torch.nn.functional.layer_norm(tokens, [head_width]) * _TOKEN_STD
    body.wpe.weight[:, :-head_width] = 0
    if not config.tie_word_embeddings:
        model.lm_head.weight.copy_(body.wte.weight * _LOGITS)

    for block in body.h:
        block.mlp.c_fc.weight *= _MLP_SCALE
        block.mlp.c_proj.weight.zero_()
        block.attn.c_proj.weight.zero_()
    for head in range(heads):
        _carry_token(body.h[0].attn, head, to_block=head + 1, scale=_FETCH)
    for block in body.h[1:]:
        _match_inputs(block.attn, heads)
    for head in range(config.n_head):
        _carry_token(body.h[-1].attn, head, to_block=0, scale=_COPY)


def _carry_token(attention: GPT2Attention, head: int, to_block: int, scale: float) -> None:
    """Let a head write the token that it attends to into a block."""
    blocks = torch.eye(attention.embed_dim).chunk(attention.num_heads)
    own = slice(head * attention.head_dim, (head + 1) * attention.head_dim)
    _, _, values = attention.c_attn.weight.chunk(3, dim=1)
    values[:, own] = scale * blocks[0].T
    attention.c_proj.weight[own] = scale * blocks[to_block]


def _match_inputs(attention: GPT2Attention, inputs: int) -> None:
    """Keys and queries are the same random view of the fetched inputs. A head's last dimension prefers outputs."""
    width, head_width = attention.embed_dim, attention.head_dim
    queries, keys, _ = attention.c_attn.weight.chunk(3, dim=1)
    points = _MATCH / attention.scaling
    queries.zero_()
    queries[head_width : (inputs + 1) * head_width].normal_(std=(2 * points / (head_width * width)) ** 0.5)
    last_of_each_head = slice(head_width - 1, width, head_width)
    queries[:, last_of_each_head] = 0
    keys.copy_(queries)
    keys[look_back.flags(width, inputs), last_of_each_head] = -(points**0.5) / 3
    attention.c_attn.bias[last_of_each_head] = 2 * points**0.5
