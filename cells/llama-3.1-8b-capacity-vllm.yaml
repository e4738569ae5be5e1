# One GPU, H100 or newer. How many requests a second keep these limits, with a drafter this good and without?
extends: llama-3.1-8b-what-if-vllm.yaml
name: llama31_8b_capacity_d{{ draft_length }}
matrix:
  draft_length: [3]
limits: {ttft_ms: 500, tpot_ms: 10, attainment: 0.99}
# repeats: auto  # Measures in rounds until the answer is decided. One launch may leave a gain of 1.7× unproven.
workloads:
  - {dataset: random, prompt_tokens: 256, request_rate: search, search_start: 20, duration_s: 20}
