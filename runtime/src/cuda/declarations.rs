//! Checks our declarations against NVIDIA's headers, by having a C compiler assert each one.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::calls::{CALLS, Call};
use super::decode::{self, kernel, transfer};
use super::foreign::callbacks::{self, CallData, StateData};
use super::foreign::parameters::{Array, Location, Properties};
use super::foreign::{BUFFER_PER_THREAD, FLUSH_FORCED, TAKEN, buffers};

const PROTOTYPES: [(&str, &str); 27] = [
    ("cuDriverGetVersion", "int *"),
    ("cuDeviceGet", "int *, int"),
    ("cuDeviceGetUuid_v2", "CUuuid *, int"),
    ("cuCtxPushCurrent_v2", "CUcontext"),
    ("cuCtxPopCurrent_v2", "CUcontext *"),
    ("cuCtxGetCurrent", "CUcontext *"),
    ("cuCtxSetCurrent", "CUcontext"),
    ("cuThreadExchangeStreamCaptureMode", "CUstreamCaptureMode *"),
    ("cuCtxSynchronize", "void"),
    ("cuptiGetVersion", "uint32_t *"),
    ("cuptiGetResultString", "CUptiResult, const char **"),
    (
        "cuptiSubscribe",
        "CUpti_SubscriberHandle *, void (*)(void *, CUpti_CallbackDomain, uint32_t, const void *), void *",
    ),
    ("cuptiUnsubscribe", "CUpti_SubscriberHandle"),
    ("cuptiEnableCallback", "uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, uint32_t"),
    ("cuptiEnableDomain", "uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain"),
    ("cuptiGetStreamIdEx", "CUcontext, CUstream, uint8_t, uint32_t *"),
    ("cuptiGetDeviceId", "CUcontext, uint32_t *"),
    ("cuptiActivityRegisterTimestampCallback", "uint64_t (*)(void)"),
    (
        "cuptiActivityRegisterCallbacks",
        "void (*)(uint8_t **, size_t *, size_t *), void (*)(CUcontext, uint32_t, uint8_t *, size_t, size_t)",
    ),
    ("cuptiActivitySetAttribute", "CUpti_ActivityAttribute, size_t *, void *"),
    ("cuptiActivityEnable", "CUpti_ActivityKind"),
    ("cuptiActivityDisable", "CUpti_ActivityKind"),
    ("cuptiActivityFlushAll", "uint32_t"),
    ("cuptiActivityGetNextRecord", "uint8_t *, size_t, CUpti_Activity **"),
    ("cuptiActivityGetNumDroppedRecords", "CUcontext, uint32_t, size_t *"),
    ("cuptiFinalize", "void"),
    ("cuptiGetTimestamp", "uint64_t *"),
];

/// For each word that we read of a call's parameters, in order: the names that NVIDIA's headers may give that
/// field.
fn parameter_words(call: Call) -> &'static [&'static [&'static str]] {
    match call {
        Call::Allocate | Call::AllocatePinned => &[&["dptr", "pp"], &["bytesize"]],
        Call::AllocateOrdered => &[&["dptr"], &["bytesize"], &["hStream"]],
        Call::AllocateFromPool => &[&["dptr"], &["bytesize"], &["pool"], &["hStream"]],
        Call::CreatePool => &[&["pool"], &["poolProps"]],
        Call::GetDevicesPool => &[&["pool", "pool_out"], &["dev"]],
        Call::GetLocationsPool => &[&["pool", "pool_out"], &["location"]],
        Call::DestroyPool => &[&["pool"]],
        Call::CreateAlias | Call::RetainHandle | Call::ReleaseHandle => &[&["handle", "mcHandle"]],
        Call::AllocatePitched => &[&["dptr"], &["pPitch"], &["WidthInBytes"], &["Height"]],
        Call::CreateArray | Call::CreateArray3d => &[&["pHandle"], &["pAllocateArray"]],
        Call::CreateMipmaps => &[&["pHandle"], &["pMipmappedArrayDesc"], &["numMipmapLevels"]],
        Call::CreatePhysical => &[&["handle"], &["size"], &["prop"]],
        Call::Map => &[&["ptr"], &["size"], &["offset"], &["handle"]],
        Call::Unmap => &[&["ptr"], &["size"]],
        Call::Free => &[&["dptr", "p", "hArray", "hMipmappedArray"]],
        _ => &[],
    }
}

fn assertions(headers: &str) -> Vec<String> {
    let mut checks = Vec::new();
    let mut offsets = |structure: &str, fields: &[(&str, usize)]| {
        checks.extend(
            fields.iter().map(|(field, at)| format!("offsetof({structure}, {field}) == {at}")),
        );
    };
    // A header declares several revisions of a record. CUPTI uses the one with the highest number.
    let newest = |stem: &str| {
        (1..20)
            .rev()
            .map(|n| format!("{stem}{n}"))
            .find(|name| headers.contains(&format!("}} {name};")))
            .unwrap()
    };
    let times = [("start", decode::START), ("end", decode::END)];
    let name = newest("CUpti_ActivityKernel");
    offsets(&name, &times);
    offsets(
        &name,
        &[("deviceId", kernel::DEVICE), ("streamId", kernel::STREAM), ("name", kernel::NAME)],
    );
    offsets(
        &name,
        &[
            ("gridX", kernel::GRID),
            ("gridZ", kernel::GRID + 8),
            ("correlationId", kernel::CORRELATION),
        ],
    );
    offsets(&name, &[("blockX", kernel::BLOCK), ("blockZ", kernel::BLOCK + 8)]);
    for (stem, correlation) in [
        ("Memcpy", transfer::CORRELATION),
        ("Memset", transfer::CORRELATION),
        ("MemcpyPtoP", transfer::PEER_CORRELATION),
    ] {
        let name = newest(&format!("CUpti_Activity{stem}"));
        offsets(&name, &times);
        offsets(
            &name,
            &[
                ("bytes", transfer::BYTES),
                ("deviceId", transfer::DEVICE),
                ("streamId", transfer::STREAM),
                ("correlationId", correlation),
            ],
        );
        offsets(&name, &[("copyKind", transfer::DIRECTION)][..usize::from(stem != "Memset")]);
    }
    offsets(
        "CUpti_CallbackData",
        &[
            ("callbackSite", offset_of!(CallData, site)),
            ("functionParams", offset_of!(CallData, parameters)),
            ("functionReturnValue", offset_of!(CallData, status)),
            ("context", offset_of!(CallData, context)),
            ("correlationId", offset_of!(CallData, correlation)),
        ],
    );
    for properties in ["CUmemAllocationProp", "CUmemPoolProps"] {
        offsets(properties, &[("location", offset_of!(Properties, location))]);
    }
    offsets("CUmemLocation", &[("type", 0), ("id", offset_of!(Location, id))]);
    offsets("CUpti_ResourceData", &[("context", 0)]);
    offsets(
        "CUDA_ARRAY_DESCRIPTOR",
        &[
            ("Format", offset_of!(Array<1>, format)),
            ("NumChannels", offset_of!(Array<1>, channels)),
        ],
    );
    offsets(
        "CUDA_ARRAY3D_DESCRIPTOR",
        &[
            ("Format", offset_of!(Array<2>, format)),
            ("NumChannels", offset_of!(Array<2>, channels)),
        ],
    );
    let known_calls =
        CALLS.iter().filter(|(_, name, _)| headers.contains(&format!("_CBID_{name} ")));
    for &(_, name, call) in known_calls.clone() {
        for (word, names) in parameter_words(call).iter().enumerate() {
            let body = headers
                .split(&format!("struct {name}_params_st"))
                .nth(1)
                .and_then(|rest| rest.split('}').next())
                .unwrap();
            let field = names
                .iter()
                .find(|field| {
                    [' ', '*'].iter().any(|lead| body.contains(&format!("{lead}{field};")))
                })
                .unwrap();
            offsets(&format!("{name}_params"), &[(field, word * 8)]);
        }
    }
    checks
        .extend(known_calls.map(|(id, name, _)| format!("CUPTI_DRIVER_TRACE_CBID_{name} == {id}")));
    let constants = [
        ("CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL", decode::CONCURRENT_KERNEL),
        ("CUPTI_ACTIVITY_KIND_MEMCPY", decode::MEMCPY),
        ("CUPTI_ACTIVITY_KIND_MEMSET", decode::MEMSET),
        ("CUPTI_ACTIVITY_KIND_MEMCPY2", decode::PEER_MEMCPY),
        ("CUPTI_ACTIVITY_MEMCPY_KIND_PTOP", 10),
        ("CUPTI_ACTIVITY_FLAG_FLUSH_FORCED", FLUSH_FORCED),
        ("CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", TAKEN),
        ("CUPTI_CB_DOMAIN_DRIVER_API", callbacks::DRIVER_DOMAIN),
        ("CUPTI_CB_DOMAIN_RESOURCE", callbacks::RESOURCE_DOMAIN),
        ("CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING", callbacks::CONTEXT_DESTROY_STARTING),
        ("CUPTI_CBID_RESOURCE_CONTEXT_CREATED", callbacks::CONTEXT_CREATED),
        ("CU_MEM_LOCATION_TYPE_DEVICE", Location::DEVICE),
        ("CUPTI_ERROR_MAX_LIMIT_REACHED", buffers::NO_MORE_RECORDS),
        ("CUPTI_API_ENTER", callbacks::ENTER),
        ("CUDA_ERROR_OUT_OF_MEMORY", callbacks::OUT_OF_MEMORY),
        ("CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", callbacks::CAPTURE_INVALIDATED),
        ("CUDA_ERROR_STREAM_CAPTURE_UNJOINED", callbacks::CAPTURE_UNJOINED),
        ("CU_AD_FORMAT_HALF", 0x10),
        ("CU_AD_FORMAT_FLOAT", 0x20),
    ];
    checks.extend(constants.map(|(name, value)| format!("{name} == {value}")));
    // CUPTI 11.8 has none of these.
    if headers.contains("CUpti_StateData") {
        let newer = [
            ("CU_MEM_LOCATION_TYPE_HOST", Location::HOST),
            ("CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT", Location::THIS_THREADS_NODE),
            ("CUPTI_CB_DOMAIN_STATE", callbacks::STATE_DOMAIN),
            ("CUPTI_CBID_STATE_FATAL_ERROR", callbacks::FATAL_ERROR),
            ("CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER", BUFFER_PER_THREAD),
            (
                "offsetof(CUpti_StateData, notification.message)",
                offset_of!(StateData, message) as u32,
            ),
        ];
        checks.extend(newer.map(|(name, value)| format!("{name} == {value}")));
    }
    if headers.contains("DEVICE_LOCALITY_DOMAIN") {
        let domain = Location::LOCALITY_DOMAIN;
        checks.push(format!("CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN == {domain}"));
        checks.push("offsetof(CUmemLocation, localized.deviceId) == 4".to_owned());
    }
    #[cfg(feature = "cudarc")]
    checks.push(format!("CU_STREAM_CAPTURE_MODE_RELAXED == {}", super::foreign::RELAXED_CAPTURE));
    checks.extend(PROTOTYPES.map(|(name, parameters)| {
        let status = if name.starts_with("cupti") { "CUptiResult" } else { "CUresult" };
        format!("__builtin_types_compatible_p(__typeof__({name}), {status}({parameters}))")
    }));
    checks
}

/// Gives what the compiler printed, or panics with its errors.
fn compile(folder: &std::path::Path, mode: &str, source: &str) -> String {
    let mut compiler = Command::new("cc");
    compiler
        .args([mode, "-w", "-x", "c", "-", "-I"])
        .arg(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    write!(compiler.stdin.take().unwrap(), "#include <stddef.h>\n#include <cupti.h>\n{source}")
        .unwrap();
    let output = compiler.wait_with_output().unwrap();
    assert!(output.status.success(), "a declaration differs from the headers in {folder:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
fn they_match_each_versions_headers() {
    let Some(folders) = std::env::var_os("OPSCOPE_TEST_CUDA_HEADERS") else {
        // `say` bypasses the test harness, which would capture the message.
        return crate::os::say(
            "skipped the check of CUPTI's declarations: OPSCOPE_TEST_CUDA_HEADERS is not set",
        );
    };
    for folder in std::env::split_paths(&folders) {
        let checks = assertions(&compile(&folder, "-E", ""));
        assert!(checks.len() > 180, "only {} checks", checks.len());
        let source: String =
            checks.iter().map(|check| format!("_Static_assert({check}, \"{check}\");\n")).collect();
        compile(&folder, "-fsyntax-only", &source);
    }
}
