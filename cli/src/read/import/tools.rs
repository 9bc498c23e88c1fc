//! What other tools' events mean. Every rule that goes by a tool's own words is here.

use std::borrow::Cow;

use crate::read::json::{Event, Json, for_each_member, scaled};
use crate::read::record::Role;

/// The category of the track that `opscope export --critical-path` adds.
pub const CRITICAL_PATH: &str = "opscope_critical_path";

/// The key with which a merge marks a span that repeats others, if only its process id may have shown that.
pub const REPEAT: &str = "opscope_repeat";

/// The names that Kineto gives to the kinds of CUPTI's overhead.
const CUPTI_OVERHEADS: [&str; 8] = [
    "Driver Compiler",
    "Buffer Flush",
    "Instrumentation",
    "Resource",
    "Runtime Triggered Module Loading",
    "Lazy Function Loading",
    "Command Buffer Full",
    "Activity Buffer Request",
];

/// Whether a span only repeats or sums others, and so is not work.
#[inline]
pub fn repeats_others(event: &Event<'_>, category: &str, name: &str) -> bool {
    let pid = || event.pid.map_or("", |pid| pid.0).trim_matches('"');
    match category {
        "Trace" | "overhead" if event.rare(REPEAT) == "true" => true,
        // Kineto's `output_json.cpp` puts the profiler's own span in a process called `Spans`. The release
        // 0abb651 merged it without [`REPEAT`], so the span is also recognised by its argument and its name.
        "Trace" => {
            pid() == "Spans"
                || event.arg("Op count").is_some()
                || name.starts_with("PyTorch Profiler")
                || name.starts_with("__cupti_profiler__")
        }
        // The GPU's copy of an annotation, the device's record of a synchronising call, and the track of a critical
        // path.
        "gpu_user_annotation" | "cuda_sync" | CRITICAL_PATH => true,
        // CUPTI's own overhead lies inside the host's calls. Kineto gives it the process id -1.
        "overhead" => {
            pid() == "-1"
                || event.tid.is_some_and(|tid| tid.0 == "0") && CUPTI_OVERHEADS.contains(&name)
        }
        // LLVM's `TimeProfiler.cpp` ends a trace with each name's sum, on a made-up thread.
        _ => name.starts_with("Total ") && event.arg("avg ms").is_some(),
    }
}

/// A name without the parts that differ from run to run: an object's address, and a step's number.
#[inline]
pub fn grouped_name(name: &str) -> Cow<'_, str> {
    const LEAST_DIGITS: usize = 6;
    let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
    if stem.len() < name.len()
        && let Some(word) = stem.strip_suffix(['#', ' '])
        && ["step", "iteration", "iter"].iter().any(|it| last_word(word).eq_ignore_ascii_case(it))
    {
        return format!("{stem}*").into();
    }
    // A function with no symbol has nothing but its address to tell it from the others.
    if !name.contains("0x") || name.bytes().all(|it| it == b'x' || it.is_ascii_hexdigit()) {
        return name.into();
    }
    let mut parts = name.split("0x");
    let mut grouped = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|it: char| it.is_ascii_hexdigit());
        // A shape such as `1280x100000` is no address.
        let is_address = part.len() - rest.len() >= LEAST_DIGITS
            && !grouped.ends_with(|it: char| it.is_ascii_alphanumeric());
        grouped.extend(if is_address { ["0x", "*", rest] } else { ["0x", "", part] });
    }
    grouped.into()
}

/// Such as `Step` in `ProfilerStep`, or `iter` in `train_iter`.
fn last_word(text: &str) -> &str {
    let stem = text.trim_end_matches(|it: char| it.is_ascii_lowercase());
    let stem = match stem.len() < text.len() {
        true => stem.strip_suffix(|it: char| it.is_ascii_uppercase()).unwrap_or(stem),
        false => stem.trim_end_matches(|it: char| it.is_ascii_uppercase()),
    };
    &text[stem.len()..]
}

/// The wall-clock time at which a file's timeline starts, if `key` is the top-level key in which PyTorch or viztracer
/// stores it.
pub fn anchor_unix_ns(key: &str, value: &str) -> Option<i64> {
    const KEY: &str = "baseTimeNanoseconds";
    match key {
        KEY => scaled(value.trim_matches('"'), 0),
        "viztracer_metadata" => {
            serde_json::from_str::<serde_json::Value>(value).ok()?[KEY].as_i64()
        }
        _ => None,
    }
}

/// The wall-clock time of a time in a file. The times of MXNet and of older PyTorch are wall-clock times already.
pub fn unix_ns(time: i64, anchor_unix_ns: Option<i64>) -> Option<i64> {
    /// The year 2001. No clock that counts from boot has run this long.
    const SINCE_1970_NS: i64 = 1_000_000_000_000_000_000;
    if time >= SINCE_1970_NS { Some(time) } else { anchor_unix_ns?.checked_add(time) }
}

/// The rank, if `key` is the top-level key in which PyTorch stores it.
pub fn pytorch_rank(key: &str, value: &str) -> Option<u32> {
    let info =
        (key == "distributedInfo").then(|| serde_json::from_str::<serde_json::Value>(value))?;
    Some(info.ok()?["rank"].as_f64()? as u32)
}

/// The name of a device, from its number in PyTorch's `DeviceType`. A kernel's event does not give its GPU's vendor, so
/// all kernels are counted under `cuda`. The memory of HIP and XPU devices gets that name too, to match.
pub fn pytorch_device(kind: u64, id: &str) -> String {
    match kind {
        0 => "host".to_owned(),
        1 | 6 | 12 => format!("cuda:{id}"),
        _ => format!("device type {kind}:{id}"),
    }
}

/// A made-up thread that shows a GPU's work.
#[derive(Clone, Copy, PartialEq)]
pub enum DeviceTrack {
    /// TensorFlow's `timeline.py` makes a process for each stream of a GPU, and one for the GPU's copies. A span there
    /// has the name of its operator.
    TensorFlow { device: u64, stream: Option<u64>, is_copy: bool },
    /// TensorFlow also makes a process that repeats the kernels of all the streams.
    AllStreams { device: u64 },
    /// XLA's profiler, which JAX uses, makes a process for each GPU and a thread in it for each stream.
    Xla { device: u64, stream: u64 },
    /// The other threads of that process are derived from the streams: XLA's operators, its modules, source lines.
    Derived,
}

impl DeviceTrack {
    pub fn of(process: &str, thread: &str) -> Option<Self> {
        let number = |text: &str| text.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok();
        let process = process.to_ascii_lowercase();
        let after = process.split_once("gpu:")?.1;
        let device = number(after)?;
        let after = after.trim_start_matches(|it: char| it.is_ascii_digit());
        // A merge adds the file's name to that of the process.
        if process.contains("/device:gpu:") && (after.is_empty() || after.starts_with(" (")) {
            let stream = thread.strip_prefix("Stream #").and_then(number);
            return Some(stream.map_or(Self::Derived, |stream| Self::Xla { device, stream }));
        }
        let part = after.strip_prefix('/').filter(|part| part.contains(" compute"))?;
        let is_copy = part.contains("memcpy");
        match part.strip_prefix("stream:").or(part.strip_prefix("stream#")) {
            Some(rest) if rest.starts_with("all") => Some(Self::AllStreams { device }),
            Some(rest) => Some(Self::TensorFlow {
                device,
                stream: Some(number(rest)?).filter(|_| !is_copy),
                is_copy,
            }),
            None => part.starts_with("memcpy").then_some(Self::TensorFlow {
                device,
                stream: None,
                is_copy,
            }),
        }
    }
}

/// Whether a pair of events is one of MXNet's frames, tasks or events. The user puts those round operators that run on
/// other threads, so they have no self time. MXNet makes a process for each category, and names it after the category.
pub fn is_range(
    category: &str,
    is_async: bool,
    is_id_its_thread: bool,
    process: Option<&str>,
) -> bool {
    // A merge adds the file's name to that of the process.
    let rest = process.and_then(|name| name.strip_prefix(category));
    let is_mxnets = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(" ("));
    if is_async {
        is_mxnets
            && is_id_its_thread
            && !matches!(category, "operator" | "Custom Operator" | "MXNET_C_API")
    } else {
        category.ends_with(",frame") || category == "event" && is_mxnets
    }
}

/// The kind of GPU work that a category stands for. The capitals are those of PyTorch before 1.13, and `Kernel` is ONNX
/// Runtime's too.
#[inline]
pub fn gpu_domain(category: &str, name: &str) -> Option<&'static str> {
    match category {
        "kernel" => Some("gpu_kernel"),
        "Kernel" => Some(gpu_domain_by_name(name)),
        "gpu_memcpy" | "Memcpy" => Some("gpu_copy"),
        "gpu_memset" | "Memset" => Some("gpu_memset"),
        _ => None,
    }
}

/// ONNX Runtime and XLA tell a copy from a kernel only by its name, such as `MemcpyHostToDevice` or `MemcpyH2D`.
pub fn gpu_domain_by_name(name: &str) -> &'static str {
    if name.starts_with("Memcpy") || name.starts_with("hipMemcpy") {
        "gpu_copy"
    } else if name.starts_with("Memset") || name.starts_with("hipMemset") {
        "gpu_memset"
    } else {
        "gpu_kernel"
    }
}

/// The argument that ties XLA's GPU work to the call that launched it.
pub const XLA_CORRELATION: &str = "correlation_id";

/// The argument in which ONNX Runtime gives the name of the node that launched a kernel.
pub const LAUNCHER_NAME: &str = "parent_name";

/// Whether PyTorch gives this category to operators that GPU work may name by their `External id`.
#[inline]
pub fn is_operator(category: &str) -> bool {
    matches!(category, "cpu_op" | "user_annotation" | "Operator")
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

/// Whether a call into CUDA or HIP is a copy. If such a call returns only after the copy has ended, it counts as a
/// wait.
pub fn is_copy(name: &str) -> bool {
    name.contains("Memcpy")
}

/// Whether a span with this name is the one that PyTorch's autograd engine puts round each step of a backward pass.
pub fn is_backward_step(name: &str) -> bool {
    name.starts_with("autograd::engine::evaluate_function")
}

/// Whether PyTorch has named a thread as one of autograd's.
pub fn is_autograd_thread(name: &str) -> bool {
    name.contains("pt_autograd")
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
            | XLA_CORRELATION
            | "cbid"
            | "Python id"
            | "Python parent id"
    )
}

/// What a piece of GPU work is. `operator` is the name of the operator that launched it, if that is known.
pub fn gpu_role(domain: &str, name: &str, operator: &str) -> Role {
    /// Libraries of collectives, and the kernels that vLLM and SGLang have in place of NCCL's.
    const WORDS: [&str; 6] =
        ["nccl", "rccl", "nvshmem", "deep_ep::", "cross_device_reduce", "quickreduce"];
    let lower = name.to_ascii_lowercase();
    let is_named = WORDS.iter().any(|word| lower.contains(word)) || is_named_as_collective(name);
    // PyTorch's compiler names a kernel after all the operators near it, although it only computes.
    let is_generated = name.starts_with("triton_");
    match domain {
        "gpu_copy" | "gpu_memset" => Role::Transfer,
        _ if !is_generated && (is_named || is_named_as_collective(operator)) => Role::Collective,
        _ => Role::Compute,
    }
}

/// Whether an operator is named as one in which ranks meet.
pub fn is_named_as_collective(name: &str) -> bool {
    const WORDS: [&str; 6] =
        ["allreduce", "allgather", "alltoall", "reducescatter", "barrier", "mpibcast"];
    let letters = name.to_ascii_lowercase().replace(['_', '-', ' '], "");
    WORDS.iter().any(|word| letters.contains(word))
}

/// The process group that PyTorch names in a collective's arguments.
pub fn process_group(args: Json<'_>) -> Option<String> {
    let mut group = None;
    for_each_member(Some(args), |key, value| {
        if matches!(key, "Process Group Name" | "Process Group Ranks") {
            group.get_or_insert_with(String::new).push_str(value.0);
        }
    });
    group
}
