//! Each cause is found where it was planted.

use tailsight_report::CauseId;

use crate::services;
use crate::timeline::{Dice, Timeline};

macro_rules! planted {
    ($($service:ident $cause:ident $stage:literal,)*) => {
        /// Every cause that traces show has a service, or this does not compile.
        pub fn service(cause: CauseId, seed: u64) -> Timeline {
            use CauseId::*;
            match cause {
                $($cause => services::$service(&mut Dice::new(seed)),)*
                Communication | Compilation | DeviceSync | HostBound | MemoryCopy | SlowOperator => {
                    panic!("only a profile shows {cause}")
                }
            }
        }

        $(#[test]
        fn $service() {
            check(CauseId::$cause, $stage);
        })*
    };
}

planted! {
    batch_window BatchWindow "queue",
    blocked_process BlockedProcess "",
    cache_miss CacheMiss "forward",
    cold_start ColdStart "forward",
    cpu_contention CpuContention "forward",
    cpu_throttle CpuThrottle "forward",
    extra_step ExtraStep "refresh",
    fanout_straggler FanoutStraggler "search",
    global_pause GlobalPause "",
    gpu_throttle GpuThrottle "forward",
    head_of_line HeadOfLine "queue",
    idle_wakeup IdleWakeup "forward",
    imbalance Imbalance "queue",
    kv_preemption KvPreemption "decode",
    kv_transfer KvTransfer "handover",
    lock_wait LockWait "guard",
    long_input LongInput "forward",
    memory_pressure MemoryPressure "forward",
    overhead Overhead "tokenize",
    padding Padding "forward",
    pool_wait PoolWait "acquire",
    retry Retry "lookup",
    saturation Saturation "queue",
    serial_calls SerialCalls "SELECT",
    slow_dependency SlowDependency "vendor",
    slow_input_class SlowInputClass "forward",
    slow_instance SlowInstance "forward",
    unexplained Unexplained "forward",
    untraced Untraced "after forward",
    worker_restart WorkerRestart "around",
}

#[track_caller]
fn check(cause: CauseId, stage: &str) {
    for seed in 1..=3 {
        let group = service(cause, seed).diagnose();
        let found =
            Vec::from_iter(group.findings.iter().map(|it| (it.cause, &it.stage, it.summary())));
        let is_right = found.first().is_some_and(|it| it.0 == cause && it.1.contains(stage));
        assert!(is_right, "seed {seed}: {found:#?}, ruled out {:#?}", group.ruled_out);
    }
}

#[test]
fn every_cause_has_its_row_in_the_manual() {
    let page = include_str!("../../../../docs/causes.md");
    CauseId::ALL
        .iter()
        .for_each(|cause| assert!(page.contains(&format!("| `{cause}` |")), "{cause}"));
}
