# MULTI_GPU only selects torchrun; without a GPU the ranks use gloo. MULTI_CPU would start one process, unless
# under mpirun. On a machine that has GPUs, also pass `--use_cpu` to the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
main_process_ip: 127.0.0.1
num_machines: 1
num_processes: 2
