# One GPU, H100 or newer. The same experiment on each engine, each against its own baseline.
name: qwen35_4b_mtp_{{ backend }}_d{{ draft_length }}
matrix:
  backend: [vllm, trtllm, sglang]
  draft_length: [3, 7]
vars:
  speed_bench: "{{ env.SPEED_BENCH | default('hf://nvidia/SPEED-Bench') }}"  # Better: a prepared copy.
model: Qwen/Qwen3.5-4B
engine:
  name: "{{ backend }}"
  max_seq_len: 16384
engines:
  vllm:
    args: {max_num_seqs: 32}
  trtllm:
    args: {max_batch_size: 32}
speculation:
  method: mtp
  draft_length: "{{ draft_length }}"
sampling:
  max_tokens: 2048
workloads:
  - name: qualitative
    dataset: "{{ speed_bench }}/qualitative"
    concurrency: [1, 32]
    requests_per_slot: 8
    requests: 44
