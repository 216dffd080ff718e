//! The causes that can be planted, under the names that reports use.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Cause {
    Padding,
    LongInput,
    SlowInputClass,
    BatchWindow,
    Saturation,
    HeadOfLine,
    KvPreemption,
    MemoryPressure,
    GpuThrottle,
    IdleWakeup,
    ColdStart,
    GlobalPause,
    CacheMiss,
    FanoutStraggler,
    SerialCalls,
    PoolWait,
    CpuThrottle,
    SlowDependency,
    Retry,
    SlowInstance,
    Untraced,
    Overhead,
    Unexplained,
}

impl Cause {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no cause is hidden").get_name().to_owned()
    }
}
