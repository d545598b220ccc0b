"""The training loop, the training step, its batches, and the engines that run it."""
