"""The fast path gives the public trainer's results, and an upgrade of transformers cannot silently bypass it."""

import inspect
import platform
from collections import Counter

import pytest
import torch
from helpers import TINY, python, weights_of
from transformers import GPT2Config, GPT2LMHeadModel, Trainer

from hf_taskdesc import run_train
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.training import fast
from hf_taskdesc.training.config import config_from
from hf_taskdesc.training.fast import has_shortcut, scored_logits
from hf_taskdesc.training.fit import trainer_for


def fast_trainer(tmp_path, **options):
    recipe = load_recipe(TINY, {"output_dir": tmp_path, "save_strategy": "no", "logging_steps": 2} | options)
    return trainer_for(recipe, config_from(recipe), load_data(recipe))


def methods_of(kind):
    return [name for name, value in vars(kind).items() if inspect.isfunction(value) and not name.startswith("__")]


def test_no_trainer_overrides_a_private_method():
    own = fast.FastTrainer.__mro__[: fast.FastTrainer.__mro__.index(Trainer)]
    private = [name for kind in own for name in methods_of(kind) if name.startswith("_") and hasattr(Trainer, name)]
    assert private == []


def test_a_recipe_takes_the_shortcut_at_every_step_and_keeps_freed_memory(tmp_path, monkeypatch):
    calls = Counter()
    for function in (scored_logits, fast.keep_freed_memory):
        monkeypatch.setattr(fast, function.__name__, lambda *given, f=function: calls.update([f.__name__]) or f(*given))
    fast_trainer(tmp_path).train()
    assert calls == {"scored_logits": 1 + 4, "keep_freed_memory": 1}  # the first is its trial


@pytest.mark.parametrize("options", [{}, {"scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False}])
def test_the_shortcut_gives_gpt2s_own_logits_and_gradients(options):
    torch.manual_seed(0)
    options = options | dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.0) | {"initializer_range": 0.5}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_layer=3, n_embd=8, n_head=2, **options)).double()
    input_ids, positions = torch.randint(9, (4, 7)), torch.randint(7, (4, 3))
    ours, theirs = scored_logits(model, input_ids, positions), model(input_ids, logits_to_keep=positions).logits
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), model.parameters()) for each in (ours, theirs)))

    assert has_shortcut(model) and not has_shortcut(GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=12)))
    model.transformer.h[0].attn.register_forward_hook(print)
    assert not has_shortcut(model)


@pytest.mark.parametrize("length", [7, 32, 52])
def test_the_keys_that_pad_a_row_in_bfloat16_get_no_attention(length):
    torch.manual_seed(0)
    options = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.0) | {"initializer_range": 0.2}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_layer=2, n_embd=16, n_head=2, **options))
    input_ids, positions = torch.randint(9, (4, length)), torch.tensor([[0, 3, length - 1]] * 4)
    with torch.autocast("cpu", torch.bfloat16):
        ours = scored_logits(model, input_ids, positions)
    torch.testing.assert_close(ours.float(), model(input_ids, logits_to_keep=positions).logits, atol=0.05, rtol=0)


def test_the_shortcut_runs_in_bfloat16_too(tmp_path, monkeypatch):
    capabilities = {**torch.cpu.get_capabilities(), "avx512_bf16": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    logits = []
    monkeypatch.setattr(fast, "scored_logits", lambda *given: logits.append(scored_logits(*given)) or logits[-1])
    fast_trainer(tmp_path, bf16=True).train()
    assert [each.dtype for each in logits] == [torch.bfloat16] * (1 + 4)


def test_without_a_compiler_training_goes_on_uncompiled(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    run_train(TINY, output_dir=tmp_path / "asked", torch_compile=True, torch_compile_mode="default")
    assert "no-such-compiler is not installed" in capsys.readouterr().err
    run_train(TINY, output_dir=tmp_path / "plain")
    assert torch.equal(weights_of(tmp_path / "asked"), weights_of(tmp_path / "plain"))


@pytest.mark.slow
def test_the_compiled_shortcut_trains_the_same_model(tmp_path):
    options = {"n_embd": 32, "optim": "sgd"}
    run_train(TINY, output_dir=tmp_path / "compiled", torch_compile=True, **options)
    run_train(TINY, output_dir=tmp_path / "plain", **options)
    torch.testing.assert_close(weights_of(tmp_path / "compiled"), weights_of(tmp_path / "plain"))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The setting is glibc's.")
def test_freed_memory_is_kept():
    program = """if True:
        import psutil
        from hf_taskdesc.training.fast import keep_freed_memory
        keep_freed_memory()
        blocks = [b"x" * 20_000_000 for _ in range(8)]
        before = psutil.Process().memory_info().rss
        del blocks
        print(before - psutil.Process().memory_info().rss)
    """
    assert int(python("-c", program)) < 80_000_000


def test_the_allocator_is_left_alone_for_a_larger_model(tiny_llama, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(fast, "keep_freed_memory", lambda: calls.append(True))
    run_train(TINY, output_dir=tmp_path / "larger", model_name_or_path=tiny_llama, max_steps=1, max_eval_samples=1)
    assert not calls
    run_train(TINY, output_dir=tmp_path / "small", max_steps=1)
    assert calls
