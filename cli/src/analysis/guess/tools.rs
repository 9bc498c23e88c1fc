//! What other tools' events mean. Every rule that goes by a tool's own words is here.

use crate::analysis::execution::Role;

/// The category of the track that `opscope export --critical-path` adds.
pub const CRITICAL_PATH: &str = "opscope_critical_path";

/// Whether a span only repeats or sums others, and so is not work.
#[inline]
pub fn repeats_others(category: &str, name: &str) -> bool {
    match category {
        // Kineto: the whole profile; an annotation's shadow on the GPU; the device's record of a
        // synchronising call; and CUPTI's own overhead, which lies inside the host's calls.
        "Trace" => name.starts_with("PyTorch Profiler"),
        "gpu_user_annotation" | "cuda_sync" | "overhead" | CRITICAL_PATH => true,
        _ => false,
    }
}

/// Whether PyTorch gives this category to calls into CUDA or HIP. The last is from before 1.13.
#[inline]
pub fn is_driver_call(category: &str) -> bool {
    matches!(category, "cuda_runtime" | "cuda_driver" | "Runtime")
}

/// Whether a call into CUDA or HIP blocks until earlier work has ended.
pub fn is_synchronising(name: &str) -> bool {
    name.contains("Synchronize")
}

/// Whether a call into CUDA or HIP is a copy. One that returns only after its copy has waited for it.
pub fn is_copy(name: &str) -> bool {
    name.contains("Memcpy")
}

/// Whether it is the span that PyTorch's autograd engine puts round each step of a backward pass.
pub fn is_backward_step(name: &str) -> bool {
    name.starts_with("autograd::engine::evaluate_function")
}

/// Whether an argument is one of PyTorch's own ids, which say nothing to a reader.
pub fn is_bookkeeping(key: &str) -> bool {
    matches!(
        key,
        "Ev Idx"
            | "External id"
            | "Record function id"
            | "Sequence number"
            | "Fwd thread id"
            | "correlation"
            | "cbid"
            | "Python id"
            | "Python parent id"
    )
}

/// What a piece of GPU work is. The kernels of NCCL and RCCL have those words in their names.
pub fn gpu_role(domain: &str, name: &str) -> Role {
    let is_collective = |name: String| name.contains("nccl") || name.contains("rccl");
    match domain {
        "gpu_copy" | "gpu_memset" => Role::Transfer,
        _ if is_collective(name.to_ascii_lowercase()) => Role::Collective,
        _ => Role::Compute,
    }
}

/// Whether an operator on the host is named as one in which ranks meet.
pub fn is_named_as_collective(name: &str) -> bool {
    const WORDS: [&str; 6] =
        ["allreduce", "allgather", "alltoall", "reducescatter", "barrier", "mpibcast"];
    let letters = name.to_ascii_lowercase().replace(['_', '-', ' '], "");
    WORDS.iter().any(|word| letters.contains(word))
}
