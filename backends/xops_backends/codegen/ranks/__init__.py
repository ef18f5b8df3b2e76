"""Medians, quantiles and modes, as far as all devices share them.

A *key* is an integer that orders as its element does. An element that is not valid gets the greatest
key, so that it sorts last, and the count of the valid ones says where they end. NaN gets the least.
"""
