# Qwen3.5-4B with its own MTP head on two GPUs, over SPEED-Bench: 8 jobs and 4 baselines in 3 launches.
name: qwen35_4b_mtp_vllm_t{{ temperature }}_d{{ draft_length }}
matrix:
  temperature: [0, 1]
  draft_length: [3, 7]
vars:
  # The hub's copy has placeholder rows. Export SPEED_BENCH as the folder of a prepared copy.
  speed_bench: "{{ env.SPEED_BENCH | default('hf://nvidia/SPEED-Bench') }}"
model: Qwen/Qwen3.5-4B
engine:
  name: vllm
  tensor_parallel: 2
  max_seq_len: 40960
  container: vllm/vllm-openai:qwen3_5-cu130
  args: {}
  env: {}
speculation:
  method: mtp
  draft_length: "{{ draft_length }}"
sampling:
  temperature: "{{ temperature }}"
  max_tokens: 4096
workloads:
  - name: qualitative
    dataset: "{{ speed_bench }}/qualitative"
    concurrency: 32
  - name: throughput_32k
    dataset: "{{ speed_bench }}/throughput_32k"
    concurrency: 8
    requests: 80
repeats: 1
