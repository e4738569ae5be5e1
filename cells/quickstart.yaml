# Real speculative decoding on any machine: prompt lookup with a 135M model, on the CPU.
# It shows how the tool works. It says nothing about a GPU deployment.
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
  max_tokens: 96
# repeats: auto  # Repeats the launches until the answer is decided.
workloads:
  - name: editing
    dataset: builtin:mixed  # Your own prompts are best.
    categories: [code_edit]  # Lookup suits edits, whose replies repeat the prompt. Other categories gain less.
    warmup: 1
