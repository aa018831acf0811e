"""Inference backends: OpenVINO for CPUs, and PyTorch for GPUs and as the reference."""
