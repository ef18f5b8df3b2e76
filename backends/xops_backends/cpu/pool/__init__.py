"""The CPU's pools. Start at `schedule`, which plans one, and `passes`, which writes its kernel.

The result is cut into tiles, and a tile's windows are folded one axis at a time, from the outermost.

=======  ==========================================================================================
tap      One element of a window.
pass     One loop over a tile. The first reads the input, and the last writes the result.
method   How a pass folds its axis. `choice` lists them.
stash    What a pass leaves for the next in scratch, which is small enough to stay in the cache.
line     The last pooled axis. The very last axis is never pooled: it holds the channels.
row      The elements at one coordinate of a pooled axis.
pixel    The channels at one coordinate of the line.
=======  ==========================================================================================
"""
