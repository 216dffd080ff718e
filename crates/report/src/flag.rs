//! The flags that messages name. A test holds each against the command line's own definition, so a
//! message cannot name one that does not exist.

use std::fmt;

macro_rules! flags {
    ($($variant:ident $spelling:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Flag { $($variant,)* }

        impl Flag {
            pub const ALL: &[Flag] = &[$(Flag::$variant,)*];
        }

        impl fmt::Display for Flag {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Flag::$variant => concat!("--", $spelling),)* })
            }
        }
    };
}

flags! {
    Anchor "anchor",
    Bodies "bodies",
    Body "body",
    CaFile "ca-file",
    Config "config",
    Duration "duration",
    From "from",
    GpuTimezone "gpu-timezone",
    Header "header",
    Listen "listen",
    MaxInFlight "max-in-flight",
    MaxRate "max-rate",
    MaxSpans "max-spans",
    Method "method",
    Model "model",
    NoStream "no-stream",
    Out "out",
    Protocol "protocol",
    Requests "requests",
    Service "service",
    Shape "shape",
    Since "since",
    Store "store",
    Table "table",
    Threads "threads",
    Timeout "timeout",
    To "to",
    TraceTriton "trace-triton",
    Unit "unit",
    WarmUp "warm-up",
}
