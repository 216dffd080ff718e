//! What the names in a profile mean.

use tailsight_model::privacy::kept_name;
use tailsight_model::profile::HostKind;
use tailsight_report::DeviceActivity as Activity;

/// Parts of the names of collectives' kernels: NCCL's and RCCL's, and the servers' own.
const COLLECTIVES: &[&str] = &[
    "nccl",
    "rccl",
    "cross_device_reduce",
    "all_reduce",
    "allreduce",
    "all_gather",
    "allgather",
    "reduce_scatter",
    "all_to_all",
    "deep_ep",
];
/// ROCm files its copies as kernels.
const COPY_KERNELS: &[&str] = &["memory_copy_", "__amd_rocclr_copybuffer"];
const BACKENDS: &[&str] = &["gloo:", "nccl:", "mpi:", "hccl:", "xccl:", "c10d::"];
/// Parts of the names of calls into a runtime or a driver. The first that fits counts.
const CALLS: &[(Activity, &[&str])] = &[
    (Activity::Sync, &["Synchronize"]),
    (Activity::HostCopy, &["Memcpy"]),
    (Activity::Compilation, &["ModuleLoad", "LibraryLoad", "LinkComplete"]),
    (
        Activity::Allocation,
        &[
            "Malloc",
            "Free",
            "HostAlloc",
            "MemAlloc",
            "MemCreate",
            "MemMap",
            "MemUnmap",
            "MemRelease",
            "MemSetAccess",
        ],
    ),
];
/// Parts of the names of compilers' ranges, and of the functions that enter a compiler.
const COMPILER_RANGES: &[&str] = &["(dynamo_timed)", "entire_frame_compile", "nvrtc"];
const COMPILER_FRAMES: [(&str, &str); 2] =
    [("triton/compiler/compiler.py", ": compile"), ("_dynamo/convert_frame.py", ": _compile")];
const MAX_SHOWN_CHARS: usize = 160;

fn has_any(name: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| name.contains(part))
}

pub(super) fn of_work(name: &str, is_copy: bool) -> Activity {
    match name.to_ascii_lowercase() {
        name if is_copy || has_any(&name, COPY_KERNELS) => Activity::Copy,
        name if has_any(&name, COLLECTIVES) => Activity::Communication,
        _ => Activity::Compute,
    }
}

pub(super) fn of_host(name: &str, kind: HostKind) -> Activity {
    match kind {
        HostKind::Call => {
            CALLS.iter().find(|it| has_any(name, it.1)).map_or(Activity::Launch, |it| it.0)
        }
        HostKind::Overhead if name.contains("Loading") => Activity::Compilation,
        HostKind::Overhead => Activity::Driver,
        HostKind::Frame
            if COMPILER_FRAMES.iter().any(|it| name.contains(it.0) && name.ends_with(it.1)) =>
        {
            Activity::Compilation
        }
        HostKind::Frame => Activity::HostCode,
        _ if has_any(&name.to_ascii_lowercase(), COMPILER_RANGES) => Activity::Compilation,
        _ if BACKENDS.iter().any(|it| name.starts_with(it)) => Activity::Communication,
        HostKind::Operator => Activity::Operator,
        HostKind::Annotation => Activity::HostCode,
    }
}

/// An operator such as `aten::linear`, as opposed to a wrapper around a region or a backward pass.
pub(super) fn is_called_by_name(operator: &str) -> bool {
    operator.contains("::") && !operator.contains(' ')
}

/// A kernel goes without its template and its arguments, which are most of its name.
pub(super) fn shown(name: &str) -> String {
    let short = match name.strip_prefix("void ") {
        Some(signature) => {
            let signature = signature.replace("(anonymous namespace)::", "");
            signature.split(['<', '(']).next().unwrap_or_default().to_owned()
        }
        None => name.to_owned(),
    };
    // A generated kernel's name looks as random as a key does.
    let is_symbol = short.contains(['_', ':'])
        && short.split(['_', ':']).count() > 3
        && short.bytes().all(|it| it.is_ascii_alphanumeric() || b"_:".contains(&it));
    let kept = if is_symbol { short.as_str().into() } else { kept_name(&short) };
    kept.chars().take(MAX_SHOWN_CHARS).collect()
}
