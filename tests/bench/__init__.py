"""The benchmark and the soak. docs/performance.md gives the method."""
