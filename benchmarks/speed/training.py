"""What both sides of a training job share: the settings, and the work that is timed."""

TRAINING = {"num_train_epochs": 1, "per_device_train_batch_size": 8, "learning_rate": 2e-4, "save_strategy": "no"}
LORA = {"task_type": "CAUSAL_LM", "r": 16, "lora_alpha": 32, "lora_dropout": 0.05, "target_modules": "all-linear"}


def on_this_device(work):
    import torch

    return TRAINING | {"bf16": work.bf16, "use_cpu": not torch.cuda.is_available()}


def timed_part(make, work):
    """Reading ends once the trainer is made. The other jobs train and save too."""

    def train():
        trainer = make()
        trainer.train()
        trainer.save_model()

    return make if work.job == "reading" else train


def in_4_bits(work):
    from transformers import BitsAndBytesConfig

    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=work.dtype
    )
