# This machine. A profile holds what belongs to a site; none of it enters a job's id.
kind: local
# env:
#   HF_HOME: /data/huggingface
# engines:
#   vllm:
#     command: [/opt/vllm/bin/vllm]
# models:
#   Qwen/Qwen3.5-4B: /data/models/qwen3.5-4b
