//! Plants one cause in a pipeline service.

use clap::ValueEnum;

use super::cause::Cause;
use super::dice::Dice;
use super::queue::Policy;
use super::request::Role;
use super::service::{Fault, GpuLog, Pool, Service};
use super::truth::Planted;

/// Long enough for a series that is sampled every few seconds to show an episode.
const SERIES_RECORDING_MS: f64 = 240_000.0;

/// Gives the service what the cause needs, such as a cache, and returns it with the fault added.
/// `service` itself stays free of the fault, as the control. `extra_ms` is the delay to aim for.
pub fn plant(
    cause: Cause,
    service: &mut Service,
    extra_ms: f64,
    dice: &mut Dice,
) -> (Service, Planted) {
    let mut fault = Fault {
        cause,
        share: dice.between(0.015, 0.05),
        extra_ms,
        slowdown: (1.0 + extra_ms / service.model_ms).min(dice.between(3.0, 5.5)),
        episodes: Vec::new(),
        is_second_form: dice.chance(0.4),
    };
    prepare(service, &mut fault, dice);
    let mut faulty = service.clone();
    change_settings(&mut faulty, &mut fault, dice);
    let planted = expectation(&faulty, &fault);
    faulty.faults.push(fault);
    (faulty, planted)
}

fn prepare(service: &mut Service, fault: &mut Fault, dice: &mut Dice) {
    let requests = service.traffic.requests;
    match fault.cause {
        Cause::Padding => {
            let size = dice.between(3.0, 6.0);
            service.token_share = dice.between(0.1, 0.25);
            service.policy.max_batch = dice.pick(&[8, 16]);
            service.set_load(dice.between(0.3, 0.7));
            service.policy.window = (size - 1.0) * service.traffic.mean_gap * service.hosts as f64;
            fault.share = dice.between(0.005, 0.02);
            fault.slowdown = dice.between(8.0, 25.0);
        }
        Cause::LongInput => {
            service.policy = Policy::unbatched(dice.count(2..=4));
            service.token_share = dice.between(0.4, 0.9);
            service.set_load(dice.between(0.03, 0.12));
            fault.slowdown = 1.0 + fault.extra_ms / (service.model_ms * service.token_share);
        }
        Cause::HeadOfLine => {
            service.policy = Policy::unbatched(1);
            service.set_load(dice.between(0.2, 0.4));
            fault.share = dice.between(0.002, 0.006);
            fault.extra_ms = service.model_ms * dice.between(20.0, 60.0);
        }
        Cause::BatchWindow => {
            service.hosts = 1;
            service.policy.max_batch = dice.pick(&[4, 8]);
            service.policy.window = 0.1 * service.model_ms;
            service.token_share = 0.1;
            service.set_load(dice.between(0.6, 1.0));
            if fault.is_second_form {
                service.traffic.mean_gap = fault.extra_ms * dice.between(0.7, 3.0);
            }
        }
        Cause::GpuThrottle | Cause::CpuThrottle => {
            service.hosts = 1;
            let least_gap = SERIES_RECORDING_MS / requests as f64;
            service.traffic.mean_gap = service.traffic.mean_gap.max(least_gap);
            let count = dice.count(1..=2);
            let length = dice.count(requests / 14..=requests / 8);
            fault.episodes = service.traffic.stretches(count, length, dice);
            if fault.cause == Cause::GpuThrottle {
                service.gpu_log = Some(dice.pick(&[GpuLog::NvidiaSmi, GpuLog::Dcgm]));
            } else {
                service.has_cadvisor = true;
                service.prepare_ms = service.model_ms * dice.between(1.0, 2.0);
            }
        }
        Cause::GlobalPause => {
            // A pause shows as global only if it catches several requests.
            service.hosts = 1;
            service.policy.workers = dice.count(3..=4);
            service.innocent_ms = Some(service.model_ms * dice.between(2.0, 4.0));
            service.call_ms = Some(service.model_ms * dice.between(1.0, 3.0));
            service.set_load(dice.between(0.2, 0.35));
            fault.extra_ms = service.unloaded_ms() * dice.between(1.5, 5.0);
            fault.episodes = service.traffic.stretches(3 + requests / 350, 1, dice);
        }
        Cause::PoolWait => {
            service.hosts = 1;
            service.set_load(dice.between(0.04, 0.1));
            let size = dice.pick(&[4, 5, 8, 10]);
            service.call_ms = Some(size as f64 * service.traffic.mean_gap * dice.between(0.2, 0.3));
            service.pool = Some(Pool { size, has_span: !fault.is_second_form });
        }
        Cause::SlowInstance => {
            service.hosts = if fault.is_second_form { service.hosts } else { dice.count(3..=6) };
            service.set_load(dice.between(0.03, 0.1));
            fault.share = dice.between(0.05, 0.2);
        }
        Cause::IdleWakeup => {
            service.hosts = 1;
            service.set_load(dice.between(0.02, 0.08));
        }
        Cause::SlowDependency | Cause::Retry => {
            service.call_ms.get_or_insert(service.model_ms * dice.between(0.3, 1.0));
            if fault.cause == Cause::SlowDependency && fault.is_second_form {
                fault.episodes = service.traffic.stretches(2, requests / 40, dice);
            }
        }
        Cause::MemoryPressure => service.reports_alloc_retries = true,
        Cause::CacheMiss => service.has_cache = true,
        Cause::FanoutStraggler => service.parallel_reads = dice.count(8..=24),
        Cause::SerialCalls => service.serial_lookups = dice.count(1..=3),
        _ => {}
    }
}

/// The faults that lie in a setting or in the traffic, and need no help from the simulator.
fn change_settings(service: &mut Service, fault: &mut Fault, dice: &mut Dice) {
    let requests = service.traffic.requests;
    let mut add_bursts = |service: &mut Service, gap_at_capacity: f64| {
        let overload = dice.between(1.5, 3.0);
        let backlog = fault.extra_ms / gap_at_capacity / (1.0 - 1.0 / overload);
        let length = (backlog as usize).clamp(30, requests / 8);
        service.traffic.add_spells(dice.count(1..=3), length, gap_at_capacity / overload, dice);
    };
    match fault.cause {
        Cause::Saturation => {
            let Policy { workers, max_batch, .. } = service.policy;
            let at_once = (service.hosts * workers * max_batch) as f64;
            add_bursts(service, service.batch_ms(max_batch, service.median_tokens) / at_once);
        }
        Cause::PoolWait => {
            let (call_ms, pool) = service.call_ms.zip(service.pool).expect("prepared");
            add_bursts(service, call_ms / pool.size as f64);
        }
        Cause::BatchWindow if fault.is_second_form => service.policy.window = fault.extra_ms,
        Cause::BatchWindow => {
            // Batches fill at once at the usual rate, so only the lulls feel the window.
            let fill_ms = service.policy.max_batch as f64 * service.traffic.mean_gap;
            let window = fault.extra_ms.max(4.0 * fill_ms);
            service.policy.window = window;
            service.traffic.add_spells(3, requests / 50, window * dice.between(0.6, 2.0), dice);
        }
        Cause::IdleWakeup => {
            fault.episodes = service.traffic.stretches(requests / 35, 1, dice);
            let idle_ms = 5.0 * super::model::sleeps_after(service);
            service.traffic.spells.extend(fault.episodes.drain(..).map(|first| (first, idle_ms)));
        }
        Cause::SerialCalls if fault.is_second_form => {
            service.serial_lookups = dice.count(20..=40);
            service.lookup_ms = service.lookup_ms.max(fault.extra_ms / 30.0);
            service.traffic.requests = requests.min(1000);
            fault.share = 0.0;
        }
        Cause::Overhead => service.prepare_ms += fault.extra_ms,
        _ => {}
    }
}

fn expectation(service: &Service, fault: &Fault) -> Planted {
    let in_stage = |stage| Planted::new(fault.cause, stage);
    let in_model = || in_stage(Role::Model).spilling_into(&[Role::Queue]);
    match fault.cause {
        Cause::Padding => in_model().with_tail_struck(0.0..=0.4),
        Cause::LongInput | Cause::IdleWakeup => in_model().with_tail_struck(0.7..=1.0),
        Cause::MemoryPressure | Cause::GpuThrottle | Cause::ColdStart | Cause::SlowInstance => {
            in_model()
        }
        Cause::HeadOfLine => in_stage(Role::Queue).with_tail_struck(0.0..=0.25),
        Cause::Saturation => in_stage(Role::Queue),
        Cause::BatchWindow => in_stage(Role::Queue).typical_if(fault.is_second_form),
        Cause::SerialCalls => in_stage(Role::Lookups).typical_if(fault.is_second_form),
        Cause::Overhead => in_stage(Role::Prepare).typical_if(true),
        Cause::SlowInputClass => in_stage(Role::Prepare),
        Cause::GlobalPause | Cause::CpuThrottle => {
            in_stage(Role::Prepare).spilling_into(Role::value_variants())
        }
        Cause::CacheMiss => in_stage(Role::Cache),
        Cause::FanoutStraggler => in_stage(Role::Reads),
        Cause::PoolWait if service.pool.is_some_and(|pool| pool.has_span) => in_stage(Role::Pool),
        Cause::PoolWait | Cause::Untraced => in_stage(Role::Gap),
        Cause::SlowDependency | Cause::Retry => in_stage(Role::Call),
        Cause::Unexplained => in_stage(Role::Finish),
        Cause::KvPreemption => unreachable!("only the LLM engine has a KV cache"),
    }
}
