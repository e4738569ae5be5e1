# A Slurm cluster with the engine installed. Every key but `kind` is optional: see docs/runners.md.
kind: slurm
# partition: gpu
# account: my-project
# time: 4:00:00            # for each launch; one that needs longer is resumed
# max_parallel: 8
# sbatch:
#   exclusive: true        # no neighbours, for steadier timings
# setup:
#   - module load cuda
# env:
#   HF_HOME: /shared/huggingface
# engines:
#   vllm:
#     command: [/shared/vllm/bin/vllm]
