# One B200; on an H100, TRTLLM attention covers only decode. Attention kernels × KV-cache type under speculation.
name: llama31_8b_{{ attention.label }}_kv_{{ kv_cache }}
matrix:
  attention:
    - {label: triton, backend: TRITON_ATTN, trtllm: false}
    - {label: flashinfer, backend: FLASHINFER, trtllm: false}
    - {label: flashinfer_trtllm, backend: FLASHINFER, trtllm: true}
  kv_cache: [auto, fp8]
vars:
  speed_bench: "{{ env.SPEED_BENCH | default('hf://nvidia/SPEED-Bench') }}"  # Better: a prepared copy.
model: meta-llama/Llama-3.1-8B-Instruct
engine:
  name: vllm
  max_seq_len: 16384
  args:
    attention_backend: "{{ attention.backend }}"
    attention_config: {use_trtllm_attention: "{{ attention.trtllm }}"}
    kv_cache_dtype: "{{ kv_cache }}"
speculation:
  method: eagle3
  draft_model: yuhuili/EAGLE3-LLaMA3.1-Instruct-8B
  draft_length: 3
sampling:
  max_tokens: 1024
workloads:
  - name: qualitative
    dataset: "{{ speed_bench }}/qualitative"
    concurrency: 16
    requests: 132
