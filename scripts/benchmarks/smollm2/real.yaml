# SmolLM2-135M drafts for 360M. Put Spec-Bench's question.jsonl beside this file.
# The workload "full" sends every prompt, and so checks the early stop of "auto".
name: real
model: HuggingFaceTB/SmolLM2-360M-Instruct
engine: {name: vllm, max_seq_len: 4096, args: {dtype: bfloat16}}
speculation: {method: draft_model, draft_model: HuggingFaceTB/SmolLM2-135M-Instruct, draft_length: 2}
sampling: {max_tokens: 128}
workloads:
  - {name: auto, dataset: question.jsonl, concurrency: [1, 16], requests: auto}
  - {name: full, dataset: question.jsonl, concurrency: 1, requests: 96}
