"""TensorRT-LLM, with its PyTorch or AutoDeploy backend."""
