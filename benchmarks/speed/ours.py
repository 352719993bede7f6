"""Each job as our users call it in Python. A function imports what it needs, and returns the work that is timed."""

from contextlib import nullcontext
from functools import partial
from unittest import mock

from speed.inputs import PROMPTS, ROOT
from speed.training import LORA, TRAINING, in_4_bits, on_this_device, timed_part

DECODER = str(ROOT / "recipes/synthetic/p11.yaml")


def settings(work):
    """The keys of a job, which are the same in Python and on the command line."""
    model = {"model_name_or_path": work.model, "output_dir": work.output}
    asking = model | {"dtype": work.dtype, "max_new_tokens": work.new_tokens}
    training = model | TRAINING | {"dataset_name": work.data, "max_new_tokens": 8, "compare_with_base": False}
    training["bf16"] = work.bf16
    lora = training | {"use_peft": True}
    return {
        "lora": lora,
        "qlora": lora | {"load_in_4bit": True},
        "full": training,
        "decoder": {"config": DECODER, "output_dir": work.output, "max_steps": work.size, "max_eval_samples": 16}
        | {"eval_strategy": "no", "save_strategy": "no", "bf16": work.bf16},
        "scoring": asking | {"dataset_name": work.file, "test_share": 1},
        "predict": asking,
        "audit": asking | {"baseline": "production", "shots": [0]},
        "build": {"output_dir": work.output, "size": work.size, "test_size": 16, "info_nats": [1.386]},
        "merge": {"output_dir": work.output},
    }.get(work.job, {})


def command(work):
    """The arguments of `taskdesc`, or None if the job has no command of its own."""
    words = {
        **{job: ["train"] for job in ("lora", "qlora", "full", "decoder")},
        "scoring": ["eval"],
        "predict": ["predict", work.file],
        "audit": ["audit", work.file, "--descriptions", PROMPTS],
        "build": ["build", "synthetic"],
        "merge": ["merge", work.data],
        "report": ["report", work.data],
        "start-up": ["train", "--help"],
    }.get(work.job)
    options = [[f"--{key}", *(value if isinstance(value, list) else [value])] for key, value in settings(work).items()]
    return words and [str(word) for each in (words, *options) for word in each]


def trainer(work):
    from datasets import Dataset
    from peft import LoraConfig

    from hf_taskdesc import TaskDescConfig, TaskDescTrainer

    def make():
        loading = {"quantization_config": in_4_bits(work), "dtype": work.dtype} if work.job == "qlora" else {}
        args = TaskDescConfig(work.output, model_init_kwargs=loading, **on_this_device(work))
        adapter = None if work.job == "full" else LoraConfig(**LORA)
        return TaskDescTrainer(work.model, args, train_dataset=Dataset.from_list(work.rows()), peft_config=adapter)

    return timed_part(make, work)


def decoder(work):
    from hf_taskdesc import run_train

    import_as_peers_do()
    keys = settings(work)
    return partial(run_train, keys.pop("config"), **keys)


def import_as_peers_do():
    """Ours imports these only once it has a local model to ask or a report to draw, which would be on the clock."""
    import hf_taskdesc.predictors.local
    import hf_taskdesc.run.execution
    import hf_taskdesc.run.report.page
    import hf_taskdesc.training.config  # noqa: F401


def scoring(work):
    from hf_taskdesc import run_eval

    import_as_peers_do()
    return partial(run_eval, **settings(work))


def predict(work):
    from hf_taskdesc import run_predict

    import_as_peers_do()
    return lambda: run_predict(work.file, **settings(work))["output"].fillna("").tolist()


def audit(work):
    from hf_taskdesc import run_audit

    import_as_peers_do()
    return partial(run_audit, work.file, PROMPTS, **settings(work))


def build(work):
    from hf_taskdesc import build_synthetic

    return partial(build_synthetic, **settings(work))


def merge(work):
    from hf_taskdesc import merge_adapter

    return partial(merge_adapter, work.data, work.output)


def report(work):
    from hf_taskdesc import write_report

    return partial(write_report, work.data)


def start_up(work):
    return partial(__import__, "hf_taskdesc.training.trainer")


# Each of our patches, and what leaves it out.
PATCHES = {
    "packed rows": {"training.trainer.trains_packed": lambda _: False},
    "logits at scored positions only": {"training.fast_paths.takes_logits_to_keep": lambda _: False},
    "attention row by row": {"training.packed_attention._SHORT_ROW": 0},
    "the loss in slices": {
        "models.loss._slice_size": len,
        "training.fast_paths.FastPaths.narrow_logits": nullcontext,
    },
    "frozen weights in bfloat16": {"training.fast_paths.narrowable_layers": lambda _: []},
    "lean LoRA layers": {"training.fast_paths.replaces_known_code": lambda _: False},
    "GPT-2's shortcut": {"training.fast.has_shortcut": lambda _: False},
    "keeping freed memory": {"training.fast.keep_freed_memory": lambda: None},
}


def without(names, call, work):
    """One of the calls above, without these patches."""
    for name in names:
        for target, stand_in in PATCHES[name].items():
            mock.patch(f"hf_taskdesc.{target}", stand_in).start()
    return call(work)
