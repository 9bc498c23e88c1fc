//! What other tools' events mean. Every rule that goes by a tool's own words is here.

use std::borrow::Cow;

use crate::analysis::execution::Role;
use crate::chrome::{Event, Json, Phase, scaled};

/// The category of the track that `opscope export --critical-path` adds.
pub const CRITICAL_PATH: &str = "opscope_critical_path";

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
    let pid = || event.pid.map_or("", Json::get).trim_matches('"');
    match category {
        // Kineto's `output_json.cpp` puts the profiler's own span in a process called `Spans`. `opscope merge`
        // renumbers that process, so the span is also recognised by its argument and its name.
        "Trace" => {
            pid() == "Spans"
                || event.arg("Op count").is_some()
                || name.starts_with("PyTorch Profiler")
                || name.starts_with("__cupti_profiler__")
        }
        // The GPU's copy of an annotation, the device's record of a synchronising call, and the track of a critical
        // path.
        "gpu_user_annotation" | "cuda_sync" | CRITICAL_PATH => true,
        // CUPTI's own overhead lies inside the host's calls. Kineto gives it the process id -1, which `opscope merge`
        // replaces.
        "overhead" => {
            pid() == "-1"
                || event.tid.is_some_and(|tid| tid.get() == "0") && CUPTI_OVERHEADS.contains(&name)
        }
        // A call of a closure from `bind_each`, where a thread is shared with another tool.
        "opscope" => name == "bound work",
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

/// The name of a device, from its number in PyTorch's `DeviceType`. A kernel's event does not give its GPU's vendor, so
/// all kernels are counted under `cuda`. The memory of HIP and XPU devices gets that name too, to match.
pub fn pytorch_device(kind: u64, id: &str) -> String {
    match kind {
        0 => "host".to_owned(),
        1 | 6 | 12 => format!("cuda:{id}"),
        _ => format!("device type {kind}:{id}"),
    }
}

/// What is known of a made-up process from its name.
#[derive(Clone, PartialEq)]
pub enum Process {
    /// TensorFlow's `timeline.py` makes a process for each stream of a GPU, and one for the GPU's copies.
    Stream { device: u64, stream: u64, domain: &'static str },
    /// TensorFlow also makes a process that repeats the kernels of all the streams.
    AllStreams { device: u64 },
    /// Any other name. MXNet makes a process for each category, and names it after the category.
    Named(String),
}

impl Process {
    pub fn of(name: &str) -> Self {
        let number = |text: &str| text.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok();
        let lower = name.to_ascii_lowercase();
        let on_gpu = || {
            let (device, part) = lower.split_once("gpu:")?.1.split_once('/')?;
            let device = number(device).filter(|_| part.contains(" compute"))?;
            let domain = if part.contains("memcpy") { "gpu_copy" } else { "gpu_kernel" };
            match part.strip_prefix("stream:").or(part.strip_prefix("stream#")) {
                Some(rest) if rest.starts_with("all") => Some(Self::AllStreams { device }),
                Some(rest) => Some(Self::Stream { device, stream: number(rest)?, domain }),
                None => part.starts_with("memcpy").then_some(Self::Stream {
                    device,
                    stream: u32::MAX.into(),
                    domain,
                }),
            }
        };
        on_gpu().unwrap_or_else(|| Self::Named(name.to_owned()))
    }
}

/// Whether an event begins one of MXNet's frames, tasks or events. The user puts those round
/// operators that run on other threads, so they have no self time.
pub fn begins_range(
    phase: Phase,
    category: &str,
    is_id_its_thread: bool,
    process: Option<&Process>,
) -> bool {
    // A merge adds the file's name to that of the process.
    let is_mxnets = || match process {
        Some(Process::Named(name)) => {
            name.strip_prefix(category).is_some_and(|it| it.is_empty() || it.starts_with(" ("))
        }
        _ => false,
    };
    match phase {
        Phase::Begin => category.ends_with(",frame") || category == "event" && is_mxnets(),
        Phase::AsyncBegin => {
            is_id_its_thread
                && !matches!(category, "operator" | "Custom Operator" | "MXNET_C_API")
                && is_mxnets()
        }
        _ => false,
    }
}

/// The kind of GPU work that a category stands for. The capitals are those of PyTorch before 1.13, and
/// `Kernel` is ONNX Runtime's too.
#[inline]
pub fn gpu_domain(category: &str) -> Option<&'static str> {
    match category {
        "kernel" | "Kernel" => Some("gpu_kernel"),
        "gpu_memcpy" | "Memcpy" => Some("gpu_copy"),
        "gpu_memset" | "Memset" => Some("gpu_memset"),
        _ => None,
    }
}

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
