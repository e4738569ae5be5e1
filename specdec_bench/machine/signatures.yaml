# Lines of engines' logs. The earliest cause in a log is reported, with its remedy. A symptom follows a cause that was
# logged elsewhere, and is reported only if the log shows none. Patterns are regular expressions.
causes:
  - pattern: device-side assert triggered|Assertion `.*` failed|CUDA error 710
    remedy: A GPU assertion failed, often on NaN; later CUDA errors follow from it. Try another MoE or attention backend.
  - pattern: "CUDA out of memory|OutOfMemoryError|CUDA error: out of memory"
    remedy: Lower the share of memory for the KV cache, engine.max_seq_len or the batch size, or use more GPUs.
  - pattern: No available memory for the cache|Not enough memory\. Please try to increase
    remedy: Raise the share of memory for the KV cache, or use more GPUs.
  - pattern: Failed to initialize cutlass TMA WS grouped gemm
    remedy: With no assertion before it, this is a known autotuning crash of TensorRT-LLM 1.3.0rc20. Use another version.
  - pattern: output options are not supported with speculative decoding
    remedy: Remove the setting that asks for logprobs or logits.
  - pattern: is not supported with one-model speculative decoding
    remedy: Remove that sampling option.
  - pattern: should not exceed max_num_tokens
    remedy: "In engine.args, raise 'max_num_tokens' or set 'enable_chunked_prefill: true'."
  - pattern: mpi4py\.MPI\.Exception|MPI_ERR_SPAWN|All nodes which are allocated for this job are already filled
    remedy: >-
      TensorRT-LLM could not spawn its MPI workers, as happens inside a Slurm job and in the image of 1.3.0rc27. Use a
      profile of the kind 'slurm', which starts them with srun.
  - pattern: (?i:invalid MPI type 'pmix'|cannot create (mpi )?context for mpi/pmix|can ?not load PMIx library)
    remedy: TensorRT-LLM needs 'srun --mpi=pmix'. Ask the cluster's administrators for Slurm's PMIx plugin.
  - pattern: Extra inputs are not permitted|does not match any of the expected tags|Invalid decoding type|got invalid argument
    remedy: This version lacks that key or method. Correct it, or set engine.version to the version that runs.
  - pattern: does not support backend|AutoDeploy only supports
    remedy: This backend lacks that method or setting. Remove it, or use the PyTorch backend.
  - pattern: in _forward_prefill_only
    remedy: Piecewise CUDA graphs may have captured speculation (NVBug 6336682). Turn 'piecewise_enabled' off.
  - pattern: No available XQA kernels are found for speculative decoding
    remedy: This version has no verify kernel for the model. Use a newer one.
  - pattern: Failed to bind socket to|[Aa]ddress already in use
    remedy: Run again.
  - pattern: Unsupported speculative method
    remedy: For 'mtp', this means that the checkpoint has no MTP head. Use one that has.
  - pattern: Unknown speculative (algorithm name|method)
    remedy: This version lacks the method. Use a newer one.
  - pattern: crashed with exit code -9\b
    remedy: It was killed, often for lack of the host's memory.
  - pattern: Capture cuda graph failed
    remedy: If memory ran out, lower 'mem_fraction_static' or 'cuda_graph_max_bs_decode'.
  - pattern: "[Ww]atchdog timeout"
    remedy: A forward pass hung. Check the GPUs and the links between them.
  - pattern: unrecognized arguments|No such option
    remedy: This version lacks that flag. Correct it in engine.args, or set engine.version if the build has none.
  - pattern: lookup init binary|container-init binary not found
    remedy: "Install catatonit, which Podman needs for --init, or add --init=false to 'container_args'."
  - pattern: failed to exec pid1|FATAL tini .* exec .* failed
    remedy: The image cannot run the engine's program. In the cell, set 'engine.command' to its path inside the image.
  - pattern: Synthetic acceptance not supported with CPU
    remedy: A what-if needs a GPU. Run it on one, or remove 'speculation.assume_acceptance'.

symptoms:
  - (?i)initialization failed
  - (?i)see (the )?(root cause|stack trace)
  - EngineDeadError|CancelledError
  - Failed to initialize the TMA descriptor
  - Executor worker returned error
  - Scheduler hit an exception
  - Received sigquit from a child process
