# One GPU, H100 or newer. Does skip-softmax change what speculation gains? On SM100 and SM103 a rule sets the MoE backend.
name: qwen3_30b_a3b_{{ attention.label }}_d{{ draft_length }}
matrix:
  attention:
    - {label: dense, config: null}
    # The threshold is only a starting point: calibrate it for your prompts.
    - {label: skip_softmax, config: {algorithm: skip_softmax, threshold_scale_factor: 1000.0}}
  draft_length: [3]
vars:
  speed_bench: "{{ env.SPEED_BENCH | default('hf://nvidia/SPEED-Bench') }}"  # Better: a prepared copy.
model: Qwen/Qwen3-30B-A3B
engine:
  name: trtllm
  max_seq_len: 20480
  args:
    max_batch_size: 32
    sparse_attention_config: "{{ attention.config }}"
speculation:
  method: suffix
  draft_length: "{{ draft_length }}"
sampling:
  max_tokens: 1024
workloads:
  - name: throughput_16k
    dataset: "{{ speed_bench }}/throughput_16k"
    concurrency: 4
    requests: 48
