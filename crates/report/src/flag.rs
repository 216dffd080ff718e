//! The flags that messages name. A test holds each against the command line's own definition, so a
//! message cannot name one that does not exist.

use std::fmt;

use tailsight_model::ChangeKind;

macro_rules! flags {
    ($($variant:ident $spelling:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Flag {
            $($variant,)*
            /// The flag of `whatif` that asks for this change.
            Change(ChangeKind),
        }

        impl Flag {
            pub const ALL: &[Flag] = &[$(Flag::$variant,)*];

            /// Without its dashes.
            pub fn name(self) -> &'static str {
                match self { $(Flag::$variant => $spelling,)* Flag::Change(kind) => kind.name() }
            }
        }
    };
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--{}", self.name())
    }
}

flags! {
    Admit "admit",
    After "after",
    AlertmanagerHeader "alertmanager-header",
    AllowPartial "allow-partial",
    Anchor "anchor",
    BatchCalls "batch-calls",
    Bodies "bodies",
    Body "body",
    By "by",
    CaFile "ca-file",
    Cache "cache",
    Concurrency "concurrency",
    Config "config",
    Current "current",
    Duration "duration",
    Extra "extra",
    From "from",
    GpuTimezone "gpu-timezone",
    Header "header",
    Instances "instances",
    Interval "interval",
    KvTokens "kv-tokens",
    Listen "listen",
    MaxBatch "max-batch",
    MaxInFlight "max-in-flight",
    MaxMemory "max-memory",
    MaxRate "max-rate",
    MaxSpans "max-spans",
    Method "method",
    Metric "metric",
    Model "model",
    NoStream "no-stream",
    OtlpHeader "otlp-header",
    Out "out",
    Percentile "percentile",
    Pid "pid",
    Profile "profile",
    ProfileHeader "profile-header",
    Priority "priority",
    Protocol "protocol",
    Requests "requests",
    Scrape "scrape",
    ScrapeHeader "scrape-header",
    Service "service",
    Shape "shape",
    Since "since",
    Slo "slo",
    Speedup "speedup",
    Split "split",
    Stamp "stamp",
    Start "start",
    Startup "startup",
    Step "step",
    StepTokens "step-tokens",
    Store "store",
    Strict "strict",
    Table "table",
    Template "template",
    Threads "threads",
    Time "time",
    Timeout "timeout",
    To "to",
    TraceTriton "trace-triton",
    Traffic "traffic",
    TritonHeader "triton-header",
    Try "try",
    Unit "unit",
    Url "url",
    WarmUp "warm-up",
    WebhookHeader "webhook-header",
    Where "where",
    Window "window",
}
