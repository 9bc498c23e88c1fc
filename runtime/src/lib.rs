//! An operator profiler for ML and compute engines.
