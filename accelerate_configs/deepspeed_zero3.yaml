# As fsdp2.yaml, with DeepSpeed. It needs the `deepspeed` extra. The recipe's accumulation and clipping apply.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: bf16
num_machines: 1
num_processes: 4
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: true
  zero3_save_16bit_model: true  # the run is scored from an ordinary saved model
  gradient_accumulation_steps: auto
  gradient_clipping: auto
  offload_optimizer_device: none
  offload_param_device: none
  deepspeed_multinode_launcher: standard
