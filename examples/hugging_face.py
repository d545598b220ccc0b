"""Three architectures from the library `transformers`, small and with random weights.

pip install transformers
bench run gpt2 hf-llama mamba wavenet --plugin examples/hugging_face.py --match-params 22400

They need no wrapper: charbench passes the tokens as `input_ids` and reads the output's `logits`.
"""

from collections.abc import Callable

import transformers
from torch import nn

from charbench import hookimpl

# Token 0 is charbench's boundary. The cache is used only by a model's own `generate`.
SHARED_CONFIG = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None, "use_cache": False}


def gpt2(vocab_size: int, max_length: int, width: int = 28, depth: int = 2, heads: int = 2) -> nn.Module:
    """GPT-2 (Radford et al., 2019)."""
    sizes = {"n_positions": max_length, "n_embd": width, "n_layer": depth, "n_head": heads}
    return build_model("gpt2", vocab_size=vocab_size, **sizes)


def llama(vocab_size: int, width: int = 28, depth: int = 2, heads: int = 2) -> nn.Module:
    """Llama (Touvron et al., 2023)."""
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": depth}
    return build_model("llama", vocab_size=vocab_size, num_attention_heads=heads, **sizes)


def mamba(vocab_size: int, width: int = 36, depth: int = 2) -> nn.Module:
    """Mamba (Gu and Dao, 2023)."""
    return build_model(
        "mamba", vocab_size=vocab_size, hidden_size=width, num_hidden_layers=depth, state_size=8
    )


def build_model(architecture: str, **sizes: int) -> nn.Module:
    config = transformers.AutoConfig.for_model(architecture, **SHARED_CONFIG, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config)


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    # charbench-sequence has a model called llama.
    for name, factory in (("gpt2", gpt2), ("hf-llama", llama), ("mamba", mamba)):
        register(name, factory, kind="sequence", width="width")
