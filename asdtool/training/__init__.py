"""Training, fine-tuning and distillation of models."""
