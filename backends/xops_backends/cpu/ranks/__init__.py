"""The CPU's medians, quantiles and modes. `schedule` chooses a method, and each has a file.

=========  =========================================  ==============================================
method     serves                                     a result costs
=========  =========================================  ==============================================
network    small windows                              a few operations a tap, shared by the lanes
histogram  large sliding rectangles of 8-bit keys     the same for any window
tree       other large sliding windows                a logarithm for each key that enters or leaves
each       the rest: large blocks, adaptive windows   time in proportion to the taps
=========  =========================================  ==============================================

The first three work on a `tile`, whose keys are copied to scratch with their padding. The *line* is the
last axis that has a window.
"""
