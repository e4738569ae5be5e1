- name: no-request-counts
  when: {before: 0.5.19, speculating: true}
  action: refuse
  reason: This version gives no draft counts on its OpenAI routes. Use SGLang 0.5.19 or later.

- name: running-requests
  action: adjust
  set: {engine.args.max_running_requests: $load.batch}
  reason: Speculation would otherwise cap concurrency at 48, and the baseline would have no such cap.
  reference: speculative_hook.py

- name: removed-flags
  when:
    since: "1.0"
    any_of: [{engine.args.enable_dp_attention: true}, {engine.args.disable_cuda_graph: true}]
  action: refuse
  reason: >-
    SGLang 1.0 has 'attn_dp_size' in place of 'enable_dp_attention', and 'disable_decode_cuda_graph' with
    'disable_prefill_cuda_graph' in place of 'disable_cuda_graph'.

- name: attention-dp-method
  when:
    settings: {speculation.method: [draft_model, ngram, dfly, uno]}
    any_of: &attention_dp [{engine.args.attn_dp_size: {above: 1}}, {engine.args.enable_dp_attention: true}]
  action: refuse
  reason: This method does not start with attention DP. Remove one of the two.
  reference: speculative_hook.py

- name: replicas-with-attention-dp
  when: {settings: {engine.args.attn_dp_size: {above: 1}, engine.data_parallel: {above: 1}}}
  action: refuse
  reason: SGLang has no replicas of an engine with attention DP. Remove 'data_parallel'.
  reference: parallel_hook.py

- name: dfly-version
  when: {before: "1.0", settings: {speculation.method: dfly}}
  action: refuse
  reason: This version has no method 'dfly'. Use SGLang 1.0.1 or later.

- name: dfly-limits
  when:
    settings: {speculation.method: dfly}
    any_of: [{engine.pipeline_parallel: {above: 1}}, {speculation.draft_length: {above: 16}}]
  action: refuse
  reason: DFly takes no pipeline parallelism, and at most 16 drafts.
  reference: speculative_hook.py

- name: uno-limits
  when:
    settings: {speculation.method: uno}
    any_of:
      - {engine.tensor_parallel: {above: 1}}
      - {engine.pipeline_parallel: {above: 1}}
      - {engine.args.attention_backend: {not: [null, fa3]}}
  action: refuse
  reason: UNO runs on one GPU, with the attention backend fa3.
  reference: speculative_hook.py

- name: block-drafter-pipeline
  when: {settings: {speculation.method: [dflash, dspark], engine.pipeline_parallel: {above: 1}}}
  action: refuse
  reason: DFlash and DSpark do not start with pipeline parallelism. Remove 'pipeline_parallel'.
  reference: speculative_hook.py

- name: block-drafter-dp-head
  when:
    settings: {speculation.method: [dflash, dspark], engine.args.enable_dp_lm_head: {not: true}}
    any_of: *attention_dp
  action: refuse
  reason: "With attention DP, DFlash and DSpark need 'enable_dp_lm_head: true'."
  reference: speculative_hook.py

- name: tree-trtllm-mha
  when:
    settings: {engine.args.attention_backend: trtllm_mha}
    any_of: &tree [{speculation.args.speculative_eagle_topk: {above: 1}}, {speculation.args.eagle_topk: {above: 1}}]
  action: refuse
  reason: The trtllm_mha backend verifies only chains. Use top-k 1.
  reference: speculative_hook.py

- name: tree-what-if
  when: {settings: {speculation.assume_acceptance: {set: true}}, any_of: *tree}
  action: refuse
  reason: SGLang imposes acceptance on real draft tokens only for chains. Use top-k 1.
  reference: eagle_utils.py

- name: tree-rejection-sampling
  when:
    any_of:
      - {speculation.args.speculative_eagle_topk: {above: 1}, speculation.args.speculative_use_rejection_sampling: true}
      - {speculation.args.speculative_eagle_topk: {above: 1}, speculation.args.use_rejection_sampling: true}
      - {speculation.args.eagle_topk: {above: 1}, speculation.args.speculative_use_rejection_sampling: true}
      - {speculation.args.eagle_topk: {above: 1}, speculation.args.use_rejection_sampling: true}
  action: refuse
  reason: Rejection sampling verifies only chains. Use top-k 1.
  reference: speculative_hook.py

- name: tree-page-size
  when:
    settings: {engine.args.page_size: {above: 1}, engine.args.attention_backend: {not: [null, flashinfer, fa3, triton]}}
    any_of: *tree
  action: refuse
  reason: With pages of several tokens, only flashinfer, fa3 and triton verify trees. Use top-k 1 or page size 1.
  reference: speculative_hook.py

- name: ngram-tree-page-size
  when:
    settings: {engine.args.page_size: {above: 1}, engine.args.attention_backend: {not: [null, flashinfer]}}
    any_of:
      - {speculation.args.speculative_ngram_max_bfs_breadth: {above: 1}}
      - {speculation.args.ngram_max_bfs_breadth: {above: 1}}
  action: refuse
  reason: With pages of several tokens, only flashinfer verifies n-gram trees. Use breadth 1 or page size 1.
  reference: speculative_hook.py

- name: schedule-method
  when: {settings: {speculation.schedule: {set: true}, speculation.method: {not: [mtp, eagle, eagle3]}}}
  action: refuse
  reason: SGLang follows 'speculation.schedule' only with 'mtp', 'eagle' and 'eagle3'. Give one 'draft_length'.
  reference: adaptive_spec_params.py

- name: schedule-tree
  when: {settings: &schedule {speculation.schedule: {set: true}}, any_of: *tree}
  action: refuse
  reason: SGLang follows 'speculation.schedule' only for chains. Use top-k 1, or give one 'draft_length'.
  reference: adaptive_spec_params.py

- name: schedule-attention-dp
  when: {settings: *schedule, any_of: *attention_dp}
  action: refuse
  reason: With attention DP, SGLang drops 'speculation.schedule' and runs its longest length. Remove one of the two.
  reference: adaptive_spec_params.py

- name: schedule-limits
  when:
    settings: *schedule
    any_of:
      - {engine.pipeline_parallel: {above: 1}}
      - {engine.args.enable_multi_layer_eagle: true}
      - {engine.args.enable_two_batch_overlap: true}
  action: refuse
  reason: >-
    SGLang cannot follow 'speculation.schedule' with 'pipeline_parallel', 'enable_multi_layer_eagle' or
    'enable_two_batch_overlap'. Remove that setting, or give one 'draft_length'.
  reference: adaptive_spec_params.py

- name: schedule-gemma4-assistant
  when: {draft_model: &gemma4_assistant {types: "gemma4*assistant", names: "*gemma-4*assistant*"}, settings: *schedule}
  action: refuse
  reason: A Gemma 4 assistant cannot follow 'speculation.schedule'. Give one 'draft_length'.
  reference: frozen_kv_mtp_worker_v2.py

- name: gemma4-assistant
  when:
    draft_model: *gemma4_assistant
    settings: {speculation.method: eagle3}
  action: refuse
  reason: A Gemma 4 assistant is no EAGLE-3 drafter. Use the method 'mtp'.
  reference: speculative_hook.py

- name: greedy-without-cuda
  when: {speculating: true, settings: {sampling.temperature: {above: 0}, engine.args.device: [cpu, xpu]}}
  action: refuse
  reason: On this device SGLang verifies greedily, whatever the temperature. Use temperature 0.

- name: unseeded-sampling
  when: {settings: {sampling.temperature: {above: 0}, engine.args.enable_deterministic_inference: {not: true}}}
  action: warn
  reason: SGLang uses request seeds only with 'enable_deterministic_inference', so a repeat gets other replies.

- name: tool-parser
  when: {settings: {load.tools: true, engine.url: null, engine.args.tool_call_parser: null}}
  action: refuse
  reason: The requests have tools, and their calls would come as plain text. Set the arg 'tool_call_parser' for the model.

- name: grammar-backend
  when: {settings: {load.schemas: true, engine.args.grammar_backend: none}}
  action: refuse
  reason: The requests ask for JSON, which needs a grammar. Remove 'grammar_backend'.
