//! Every cause, with its public name and its usual remedy.

use std::fmt;

macro_rules! causes {
    ($($variant:ident $name:literal $remedy:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum CauseId { $($variant,)* }

        impl CauseId {
            pub const ALL: &[CauseId] = &[$(CauseId::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(CauseId::$variant => $name,)* }
            }

            pub(super) fn remedy(self) -> &'static str {
                match self { $(CauseId::$variant => $remedy,)* }
            }
        }
    };
}

causes! {
    BatchWindow "batch_window"
        "Shorten the batch window, or start a batch as soon as a worker is free.",
    BlockedProcess "blocked_process"
        "Move that work off the event loop or the interpreter: await it, or give it a thread or a process of its own.",
    CacheMiss "cache_miss"
        "The tail is the cost of a miss: make that cheaper, or raise the hit rate (size, lifetime, warming, routing by key).",
    ColdStart "cold_start"
        "Warm the model up, with every input shape, before it is marked ready; keep it loaded.",
    Communication "communication"
        "Overlap the collectives with compute, send fewer and larger ones, split the model over fewer devices, or use a faster link.",
    Compilation "compilation"
        "Warm up with every shape before serving, pad inputs to a few shapes or mark them dynamic, and keep the compiler's cache. TORCH_LOGS=recompiles says what changed.",
    CpuContention "cpu_contention"
        "Find what else uses the cores at those times. Move it, limit it, or reserve cores for the service.",
    CpuThrottle "cpu_throttle"
        "Raise or remove the container's CPU limit, and size thread pools to the quota, not to the host's cores.",
    DeviceSync "device_sync"
        "Keep that value on the device, or read it a step later from pinned memory, so that the host can launch work ahead.",
    ExtraStep "extra_step"
        "Do that step ahead of time or in the background, or less often, so that no request waits for it.",
    FanoutStraggler "fanout_straggler"
        "Give each call a time-out with a default, or hedge it; if one key or shard is to blame, fix or cache that one.",
    GlobalPause "global_pause"
        "Find what stops the process: freeze or tune the garbage collector, and move blocking calls off the event loop.",
    GpuThrottle "gpu_throttle"
        "Check the GPU's cooling and power limit, or lock its clock at a speed that it can hold.",
    HeadOfLine "head_of_line"
        "Give long or background work a lane of its own, or cut it into pieces (chunked prefill, smaller batches).",
    HostBound "host_bound"
        "Launch less: capture the step as a CUDA graph, fuse it with torch.compile, or run larger batches. Move other host work off that thread. A faster GPU would not help.",
    IdleWakeup "idle_wakeup"
        "Keep it awake: send a request now and then, lock the GPU's clock, or keep connections alive.",
    Imbalance "imbalance"
        "Balance by requests in flight, and for each request rather than each connection. The capacity is there.",
    KvPreemption "kv_preemption"
        "Give the KV cache more room (memory share, a quantised cache), or run fewer sequences at once.",
    KvTransfer "kv_transfer"
        "Check that the cache moves over RDMA or NVLink and not TCP, put both pools on one fast network, or send less (a quantised cache).",
    LockWait "lock_wait"
        "Hold the lock for less time: do slow work outside it, or split what it guards.",
    LongInput "long_input"
        "This is the work that was asked for: limit or split long requests, or set the budget per token.",
    MemoryCopy "memory_copy"
        "Copy from pinned memory on a stream of its own, ahead of the compute. Copy less: smaller types, and preprocessing on the device.",
    MemoryPressure "memory_pressure"
        "Use fewer distinct shapes (pad to buckets), lower the largest batch, or let the allocator grow its segments.",
    Overhead "overhead"
        "Profile that stage: a native implementation, a cache or less copying will buy more than a faster model.",
    Padding "padding"
        "Batch inputs of like length together (length buckets), or cap a batch by its tokens.",
    PoolWait "pool_wait"
        "Enlarge the pool, if what lies behind it can take more, or hold each thread or connection for less time.",
    Retry "retry"
        "Fix what makes the call fail. Meanwhile shorten its time-out and back-off, or hedge it.",
    Saturation "saturation"
        "Add capacity (more instances, a faster model), or smooth and shed the bursts with admission control.",
    SerialCalls "serial_calls"
        "Make them as one batched call, or all at once.",
    SlowDependency "slow_dependency"
        "Put a time-out with a default on the call, cache its answer, or take it off the request's path.",
    SlowInputClass "slow_input_class"
        "Profile the stage on one such input. Until it is fixed, give that class a lane or a limit of its own.",
    SlowInstance "slow_instance"
        "Take it out of rotation or roll it back, then compare its hardware, settings and load with the others'.",
    SlowOperator "slow_operator"
        "Find what takes the model down that path, or what in its input makes that operator slow. Then bound it, or give those inputs a lane of their own.",
    Unexplained "unexplained"
        "Add the telemetry under \"not checked\", or spans inside the stage, and record again.",
    Untraced "untraced"
        "Measure before changing anything: nothing in this data says what happens in that time.",
    WorkerRestart "worker_restart"
        "Have a new worker ready before the old one stops (preload, more workers, staggered restarts), or restart less often.",
}

impl CauseId {
    /// The measurement that would confirm it, where another cause fits the same data.
    pub(super) fn deciding_test(self) -> &'static str {
        match self {
            CauseId::GlobalPause => "log the garbage collector's pauses, and compare their times",
            CauseId::BlockedProcess | CauseId::HeadOfLine | CauseId::LockWait => {
                "take a stack dump of the process while a request waits"
            }
            CauseId::PoolWait | CauseId::Saturation => {
                "raise the limit on threads or connections, which helps only a pool"
            }
            CauseId::CpuContention => "record the host's CPU pressure",
            CauseId::SlowDependency => "see whether the other side logs lock waits",
            _ => "send one such request on its own, changing one thing at a time",
        }
    }
}

impl fmt::Display for CauseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl serde::Serialize for CauseId {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
