"""A CPU engine for frozen networks: logits, input gradients and a few weight gradients."""
