# "TRTLLM attention" is a mode of the FLASHINFER backend, not the TensorRT-LLM engine. With multi-token decode and an
# FP8 KV cache it covers prefill and decode on SM100 and SM103, so nothing is said there.
- name: trtllm-attention-needs-gpu
  when: {not_gpu: [sm90, sm100, sm103, sm120, sm121], settings: &forced {engine.args.attention_config.use_trtllm_attention: true}}
  action: refuse
  reason: This GPU has no TRTLLM attention kernels, and vLLM would use others in silence. Remove 'use_trtllm_attention'.
  reference: "vLLM #35222"

- name: trtllm-attention-decode-only
  when: {gpu: [sm90, sm120, sm121], settings: *forced}
  action: warn
  reason: On this GPU, TRTLLM attention covers only decode, so TTFT comes from other kernels.
  reference: "vLLM #35222"

- name: trtllm-attention-needs-flashinfer
  when:
    settings: {<<: *forced, engine.args.attention_backend: {not: [null, FLASHINFER]}}
  action: refuse
  reason: "TRTLLM attention is a mode of FlashInfer. Set 'attention_backend: FLASHINFER'."

- name: trtllm-attention-batch-invariant
  when:
    settings: {<<: *forced, engine.env.VLLM_BATCH_INVARIANT: ["1", true]}
  action: refuse
  reason: Batch-invariant mode turns TRTLLM attention off. Remove one of the two.

- name: trtllm-attention-fell-back
  when:
    settings: *forced
    log:
      - TRTLLM attention is not supported on this platform for decode
      - TRTLLM attention is not supported on this platform, but
      - TRTLLM attention is not supported for this combination
  action: refuse
  reason: >-
    vLLM fell back from TRTLLM attention, so this measured other kernels. Install flashinfer-cubin, and check that the
    model's heads suit them.

- name: trtllm-attention-automatic
  when:
    gpu: [sm90, sm100, sm103, sm120, sm121]
    settings: {engine.args.attention_backend: FLASHINFER, engine.args.attention_config.use_trtllm_attention: null}
  action: warn
  reason: "FlashInfer uses TRTLLM kernels wherever it can. For plain FlashInfer, set 'use_trtllm_attention: false'."

- name: trtllm-attention-fp8-prefill
  when:
    gpu: [sm100, sm103]
    settings:
      <<: *forced
      engine.args.kv_cache_dtype: [fp8, fp8_e4m3]
      engine.args.attention_config.disable_flashinfer_q_quantization: true
  action: warn
  reason: With bfloat16 queries, prefill first dequantises the FP8 cache pages, which adds to TTFT.
  reference: "vLLM #34986"

- name: tool-parser
  when:
    settings: {load.tools: true, engine.url: null}
    any_of: [{engine.args.tool_call_parser: null}, {engine.args.enable_auto_tool_choice: {not: true}}]
  action: refuse
  reason: >-
    The requests have tools, which vLLM refuses without a parser. Add 'enable_auto_tool_choice: true' to 'engine.args',
    and the model's 'tool_call_parser', such as hermes or llama3_json.
  reference: vllm/renderers/online_renderer.py

- name: images-without-vision
  when: {settings: {load.images: true, engine.args.language_model_only: true}}
  action: refuse
  reason: The requests have images. Remove 'language_model_only'.

- name: ngram-async-scheduling
  when: {before: "0.33", settings: {speculation.method: ngram, engine.args.async_scheduling: true}}
  action: refuse
  reason: This version does not start with ngram and async scheduling. Remove 'async_scheduling'.

- name: min-p
  when: {before: "0.35", speculating: true, settings: {sampling.min_p: {above: 0}}}
  action: refuse
  reason: This version refuses 'min_p' with speculation. Remove it, or use vLLM 0.35 or later.
  reference: vllm/sampling_params.py

- name: async-scheduling-off
  when:
    speculating: true
    on_cpu: false  # The CPU build never schedules asynchronously.
    log: [Async scheduling not supported with, Async scheduling is not compatible with disable_padded_drafter_batch]
  action: warn
  handicap: true
  reason: >-
    vLLM turns async scheduling off for this speculation, which can cost speed. A deployment would pay the same price,
    so the measurement is fair.
  reference: vllm/config/vllm.py

# By default the graphs hold 512 tokens per step, and more on SM100 and SM103. That is 512 requests of the baseline's.
- name: decode-graph-tokens
  when:
    before: 0.34.0rc0
    speculating: true
    not_gpu: &blackwell [sm100, sm103]
    settings: &beyond_graphs
      engine.args.enforce_eager: {not: true}
      engine.args.cc: null
      engine.args.cudagraph_capture_sizes: null
      engine.args.max_cudagraph_capture_size: null
      engine.args.compilation_config.cudagraph_mode: {not: NONE}
      engine.args.compilation_config.cudagraph_capture_sizes: null
      engine.args.compilation_config.max_cudagraph_capture_size: null
      engine.args.compilation_config.decode_cudagraph_capture_request_sizes: null
      engine.args.compilation_config.max_decode_cudagraph_capture_requests: null
      load.step_tokens: {above: 512, not: {above: 2048}}
  action: adjust
  set: {engine.args.max_cudagraph_capture_size: $load.step_tokens}
  reason: &no_graphs Otherwise the largest batches would verify their drafts without the CUDA graphs that the baseline has.
  reference: vllm/config/vllm.py

- name: decode-graph-tokens-blackwell
  when:
    before: 0.34.0rc0
    speculating: true
    gpu: *blackwell
    settings: {<<: *beyond_graphs, load.step_tokens: {above: 1024, not: {above: 2048}}}
  action: adjust
  set: {engine.args.max_cudagraph_capture_size: $load.step_tokens}
  reason: *no_graphs
  reference: vllm/config/vllm.py

# From 0.34, decode graphs are sized by requests, and the baseline's hold up to 512.
- name: decode-graph-requests
  when:
    since: 0.34.0rc0
    speculating: true
    not_gpu: *blackwell
    settings: {<<: *beyond_graphs, load.step_tokens: {above: 512}, load.batch: {not: {above: 512}}}
  action: adjust
  set: {engine.args.compilation_config.max_decode_cudagraph_capture_requests: $load.batch}
  reason: *no_graphs
  reference: vllm/config/compilation.py

- name: decode-graph-requests-most
  when:
    since: 0.34.0rc0
    speculating: true
    not_gpu: *blackwell
    settings: {<<: *beyond_graphs, load.step_tokens: {above: 512}}
  action: adjust
  set: {engine.args.compilation_config.max_decode_cudagraph_capture_requests: 512}
  reason: *no_graphs
  reference: vllm/config/compilation.py

- name: decode-graphs-too-small
  when:
    before: 0.34.0rc0
    speculating: true
    not_gpu: *blackwell
    settings: {<<: *beyond_graphs, load.step_tokens: {above: 2048}}
  action: warn
  reason: >-
    The largest batches verify their drafts without CUDA graphs, and graphs that large take much memory. To have them,
    set 'max_cudagraph_capture_size' to the batch size × (draft length + 1).
  reference: vllm/config/vllm.py

- name: schedule-version
  when: {before: "0.24", settings: &schedule {speculation.schedule: {set: true}}}
  action: refuse
  reason: This version cannot follow 'speculation.schedule'. Use vLLM 0.24 or later, or give one 'draft_length'.
  reference: "vLLM #32374"

- name: schedule-method
  when: {before: "0.35", settings: {<<: *schedule, speculation.method: [suffix, ngram_gpu, medusa]}}
  action: refuse
  reason: >-
    In this version the method crashes at the first shorter length of 'speculation.schedule'. Give one 'draft_length',
    or use another method, such as 'ngram'.
  reference: vllm/v1/spec_decode

- name: schedule-data-parallel
  when: {before: "0.35", settings: &replicas {<<: *schedule, engine.data_parallel: {above: 1}}}
  action: refuse
  reason: &one_length >-
    With data parallelism, vLLM drops 'speculation.schedule' here and runs its longest length. Remove one of the two.
  reference: vllm/config/vllm.py

- name: schedule-data-parallel-moe
  when:
    since: "0.35"
    settings: *replicas
    any_of: [{config.num_experts: {above: 0}}, {config.num_local_experts: {above: 0}}, {config.n_routed_experts: {above: 0}}]
  action: refuse
  reason: *one_length
  reference: vllm/config/vllm.py

- name: schedule-dropped
  when: {settings: *schedule, log: Disabling num_speculative_tokens_per_batch_size}
  action: refuse
  reason: *one_length
  reference: vllm/config/vllm.py

- name: schedule-without-async
  when:
    before: "0.32"
    settings: {<<: *schedule, engine.args.async_scheduling: false}
    log: Using V2 Model Runner
  action: refuse
  reason: This version's V2 model runner follows 'speculation.schedule' only with async scheduling. Remove 'async_scheduling'.
  reference: vllm/v1/core/sched/async_scheduler.py

- name: schedule-drafts-longest
  when: {before: "0.32", settings: *schedule, log: Using V2 Model Runner}
  action: warn
  reason: >-
    This version's V2 model runner drafts the schedule's longest length at every batch size, and only verifies less.
    vLLM 0.32 drafts less too.
  reference: "vLLM #51510"

- name: schedule-piecewise-graphs
  when: {settings: *schedule, log: Dynamic speculative decoding changes the target verification length}
  action: warn
  handicap: true
  reason: >-
    For the schedule, vLLM gave up the full CUDA graphs that the baseline and a fixed length keep. Its V2 model runner
    keeps them: set VLLM_USE_V2_MODEL_RUNNER=1 in 'engine.env'.
  reference: vllm/config/vllm.py

- name: subfolder-version
  when: {before: "0.33", settings: {speculation.args.subfolder: {set: true}}}
  action: refuse
  reason: This version has no 'subfolder'. Use vLLM 0.35, or name the drafter's folder in 'draft_model'.

- name: subfolder-and-drafter
  when: {settings: {speculation.draft_model: {set: true}, speculation.args.subfolder: {set: true}}}
  action: refuse
  reason: The 'subfolder' is one of the target's checkpoint. Remove it or 'draft_model'.
  reference: vllm/config/speculative.py
