"""Procedural scene generators that the datasets of all products share.

A seed determines a scene, so the order of the random draws in these modules is part of the dataset format. Python
evaluates arguments and tuple elements from left to right: moving one that draws changes every later draw.
"""
