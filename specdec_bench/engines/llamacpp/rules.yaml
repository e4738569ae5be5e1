- name: llamacpp-slots
  when: {settings: {load.concurrency: {above: 4, below: 257}}}
  action: adjust
  set: {engine.args.parallel: $load.concurrency}
  reason: llama.cpp serves one request in each slot, and the others would wait.

- name: llamacpp-most-slots
  when: {settings: {load.concurrency: {above: 256}}}
  action: adjust
  set: {engine.args.parallel: 256}
  reason: llama.cpp has at most 256 slots, so the other requests will wait.

- name: llamacpp-checkpoints
  when: {speculating: true, log: speculative decoding will use checkpoints}
  action: warn
  reason: >-
    This model cannot take back part of a draft, so llama.cpp verifies the rest again, and then counts the target's own
    token as accepted. The speed is true, but acceptance is too high. Use 'mtp' if the model has that layer.

- name: llamacpp-tools
  when: {settings: {load.tools: true, engine.args.jinja: false}}
  action: refuse
  reason: The requests have tools, which need the model's own chat template. Remove 'jinja' from 'engine.args'.
