# A whole model on each GPU of one machine. `--num_processes` sets how many.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 4
