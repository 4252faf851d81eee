"""Each metric is a function of its name that builds a measure: two stacks of 8-bit pictures in, one number out.

The pictures under test come first, and their originals or references second. Networks run in fp32, so the device
and the batch change a score by float rounding only.
"""
