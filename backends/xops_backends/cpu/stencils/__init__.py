"""The CPU's stencils. `passes` decides the arithmetic, and `schedule` the tiles. `writer` has the loops.

A tile's rows go through a ring in scratch, which stays in the cache. Each row is loaded once, with its
padding, so no later loop meets a border. Taps come from a table, so code does not grow with the window.

=======  ==========================================================================================
line     The last pooled axis. The very last axis holds the channels.
row      The tile's elements at one coordinate of all other axes, as one run.
planes   The taps along any pooled axes before those of the rows and the line.
phase    Under a stride along the line, the elements of a row that are that far apart.
unit     The room in scratch for one phase of one row. A *slot* is all the units of a row.
term     A unit, read some pixels further on, and perhaps weighted.
pass     A loop along a row that folds some terms into a unit, or into the result.
=======  ==========================================================================================
"""
