# An example for a cluster with pyxis and enroot, whose nodes have no network. Change the names and paths.
kind: slurm
partition: batch
account: my-project
time: 4:00:00
gpu: H100
gpus_per_node: 8
container_runtime: pyxis
engines:  # For cells that name no container.
  vllm: {container: /lustre/images/vllm-0.36.0.sqsh}
  trtllm: {container: /lustre/images/tensorrt-llm-1.3.0rc26.sqsh}  # It still has AutoDeploy.
  sglang: {container: /lustre/images/sglang-1.0.1.sqsh}
  llamacpp: {command: /lustre/programs/llama-server}
images:
  # enroot import -o vllm.sqsh docker://vllm/vllm-openai:qwen3_5-cu130
  vllm/vllm-openai:qwen3_5-cu130: /lustre/images/vllm.sqsh
models:
  Qwen/Qwen3.5-4B: /lustre/models/Qwen3.5-4B
mounts:
  - /lustre/models:/lustre/models:ro
