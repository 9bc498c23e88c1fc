//! The aggregate results of a recording, and their forms: table, tree, JSON and CSV.

pub use opscope_format::report::{
    Change, Column, CounterRow, DeviceMemory, Estimate, FailedAllocation, Gpu, GpuDevice, Growth,
    Holder, Kernel, Latency, Launcher, Lost, Memory, Number, OpenScope, Order, PathRow, Process,
    QueueWaits, Report, Row, RowMetric, SlowCall, UnreachedSite,
};
