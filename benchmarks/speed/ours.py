"""Each job as our users call it in Python. A function imports what it needs, and returns the work that is timed."""

from functools import partial

from speed.inputs import PROMPTS, ROOT
from speed.training import LORA, TRAINING, in_4_bits, on_this_device, timed_part

DECODER = str(ROOT / "recipes/synthetic/p11.yaml")


def settings(work):
    """The keys of a job, which are the same in Python and on the command line."""
    model = {"model_name_or_path": work.model, "output_dir": work.output}
    asking = model | {"dtype": work.dtype, "max_new_tokens": work.new_tokens}
    training = model | TRAINING | {"dataset_name": work.data, "max_new_tokens": 8, "compare_with_base": False}
    lora = training | {"use_peft": True}
    return {
        "lora": lora,
        "anchor": lora | {"anchor_weight": 1},
        "qlora": lora | {"load_in_4bit": True},
        "full": training,
        "decoder": {"config": DECODER, "output_dir": work.output, "max_steps": work.size, "max_eval_samples": 16}
        | {"eval_strategy": "no", "save_strategy": "no"},
        "scoring": asking | {"dataset_name": work.file, "test_share": 1},
        "predict": asking,
        "audit": asking | {"baseline": "production", "shots": [0]},
        "build": {"output_dir": work.output, "size": work.size, "test_size": 16, "info_nats": [1.386]},
        "merge": {"output_dir": work.output},
    }.get(work.job, {})


def command(work):
    """The arguments of `taskdesc`, or None if the job has no command of its own."""
    words = {
        **{job: ["train"] for job in ("lora", "anchor", "qlora", "full", "decoder")},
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
        loading = {"quantization_config": in_4_bits(), "dtype": "bfloat16"} if work.job == "qlora" else {}
        args = TaskDescConfig(
            work.output, model_init_kwargs=loading, anchor_weight=work.job == "anchor", **on_this_device()
        )
        adapter = None if work.job == "full" else LoraConfig(**LORA)
        return TaskDescTrainer(work.model, args, train_dataset=Dataset.from_list(work.rows()), peft_config=adapter)

    return timed_part(make, work)


def decoder(work):
    from hf_taskdesc import run_train

    keys = settings(work)
    return partial(run_train, keys.pop("config"), **keys)


def import_as_peers_do():
    """Ours imports these only once it has a local model to ask, which would be on the clock."""
    from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: F401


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


def without(fast_path, call, work):
    """One of the calls above, with one fast path left as if it had failed its trial."""
    from hf_taskdesc.predictors import exactness
    from hf_taskdesc.training import fast

    def unless_named(decide):
        return lambda name, *args, **kwargs: name != fast_path and decide(name, *args, **kwargs)

    exactness.agrees, fast.is_as_reviewed = unless_named(exactness.agrees), unless_named(fast.is_as_reviewed)
    return call(work)
