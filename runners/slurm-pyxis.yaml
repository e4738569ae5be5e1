# An example for a cluster with pyxis and enroot, whose nodes have no network. Change the names and paths.
kind: slurm
partition: batch
account: my-project
time: 4:00:00
gpu: H100
gpus_per_node: 8
container_runtime: pyxis
images:
  # enroot import -o vllm.sqsh docker://vllm/vllm-openai:qwen3_5-cu130
  vllm/vllm-openai:qwen3_5-cu130: /lustre/images/vllm.sqsh
models:
  Qwen/Qwen3.5-4B: /lustre/models/Qwen3.5-4B
mounts:
  - /lustre/models:/lustre/models:ro
