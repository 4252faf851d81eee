"""Each metric is a function of its name that builds a measure: two stacks of 8-bit pictures in, one number out.

The pictures under test come first, and their originals or references second. Measures run on the CPU in fp32, one
picture at a time, so a score depends on neither the device nor the batch.
"""
