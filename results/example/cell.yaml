# The cell of this example: prompt lookup on vLLM's CPU build, small enough for two cores.
# In the stored commands, the program's path is shortened to `vllm`.
name: smollm2_135m_ngram_d{{ draft_length }}
matrix:
  draft_length: "{{ range(1, 9) | list }}"
model: HuggingFaceTB/SmolLM2-135M-Instruct
gpus: 0
engine:
  name: vllm
  max_seq_len: 1024
  args: {dtype: float32, enforce_eager: true, kv_cache_memory_bytes: 1073741824}
speculation:
  method: ngram
  draft_length: "{{ draft_length }}"
  args: {prompt_lookup_min: 2, prompt_lookup_max: 3}
sampling:
  max_tokens: 48
parity_prompts: 4
workloads:
  - name: editing
    dataset: builtin:mixed
    categories: [code_edit, extraction]
    concurrency: [1, 4]
    requests: 8
