"""The engines that run a training step: eagerly, as a C++ build, or as a CUDA graph."""
