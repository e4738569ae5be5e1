# Predicts real.yaml without weights or prompts, from the acceptance of an earlier run.
extends: real.yaml
name: what_if
engine: {args: {load_format: dummy}}
speculation: {assume_acceptance: ../../../results/h200/smollm2-first}
sampling: {max_tokens: 96, ignore_eos: true}
workloads:
  - {name: what_if, dataset: random, prompt_tokens: 200, concurrency: [1, 16], requests: 24, requests_per_slot: 6}
