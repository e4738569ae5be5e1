# Real speculation on any machine: prompt lookup on a 135M model, on the CPU. Small enough for a laptop,
# and so too small to choose a deployment by. Lookup suits these prompts: their replies repeat the input.
name: smollm2_135m_ngram_d{{ draft_length }}
matrix:
  draft_length: [2, 4, 8]
model: HuggingFaceTB/SmolLM2-135M-Instruct
engine:
  name: transformers
gpus: 0
speculation:
  method: ngram
  draft_length: "{{ draft_length }}"
sampling:
  max_tokens: 40
parity_prompts: 2
# repeats: auto  # Measures in rounds until the answer is decided. One launch proves only a gain of about 1.4×.
workloads:
  - name: editing
    dataset: builtin:mixed
    categories: [code_edit]
    requests: 9
    warmup: 1
