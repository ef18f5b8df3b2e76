"""The figures of docs/performance.md: `suites` measures, `data` keeps the rows, and `tables` sums up."""
