"""The likelihood and its maximum: arrays in, frozen records out."""
