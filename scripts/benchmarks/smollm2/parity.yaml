# The synthetic sampler accepts wrong tokens, so the parity check must fail it, and pass the exact one.
extends: real.yaml
name: "{{ sampler }}_t{{ t }}"
matrix:
  sampler: [exact, synthetic]
  t: [0, 0.7]
speculation:
  args: "{{ {'rejection_sample_method': 'synthetic', 'synthetic_acceptance_rates': [0.81, 0.67]} if sampler == 'synthetic' else {} }}"
sampling: {temperature: "{{ t }}"}
parity: true
parity_prompts: 24
workloads:
  - {name: parity, dataset: question.jsonl, concurrency: 8, requests: 32, store_text: true}
