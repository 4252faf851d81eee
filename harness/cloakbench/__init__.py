"""Measure how well adversarial perturbations protect images from diffusion fine-tuning."""
