"""vLLM, through `vllm serve`."""
