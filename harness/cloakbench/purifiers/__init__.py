"""What an adversary does to the images before training on them.

A purifier takes a stack of 8-bit pictures, a job and its settings as keywords, and returns such a stack.
"""
