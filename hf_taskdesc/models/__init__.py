"""Build new decoders, and load pretrained models and adapters."""
