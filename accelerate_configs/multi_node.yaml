# DDP on two machines with two GPUs each, which share output_dir. Launch on each, with its own --machine_rank:
#   accelerate launch --config_file accelerate_configs/multi_node.yaml --machine_rank 0 --main_process_ip FIRST_NODE …
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 4  # on all machines together
machine_rank: 0
main_process_ip: 127.0.0.1
main_process_port: 29500
rdzv_backend: static
same_network: true
