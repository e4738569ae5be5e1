# One GPU, H100 or newer. How many requests a second keep these limits, with a drafter this good and without?
extends: llama-3.1-8b-what-if-vllm.yaml
name: llama31_8b_capacity_d{{ draft_length }}
matrix:
  draft_length: [3]
limits: {ttft_ms: 500, tpot_ms: 10, attainment: 0.99}
workloads:
  - {dataset: random, prompt_tokens: 256, request_rate: search, search_start: 20, duration_s: 20}
