//! Heat or a power cap held the GPU's clock down. A warm GPU whose clock holds is not throttling.

use tailsight_analysis::counters::{Gpu, GpuSample};
use tailsight_analysis::stats::median;
use tailsight_model::{Clock, Nanos};
use tailsight_report::{CauseId, Evidence, Measurement, Need, NextStep};

use crate::case::{Case, Row};
use crate::contrast::Contrasts;
use crate::counters::{Counted, Counters};
use crate::hardware::{Device, Devices};
use crate::series::{names_of, observations};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::GpuThrottle, Rank::Event, examine).counted(count);

impl Device for Gpu {
    fn places(&self) -> [Vec<&str>; 2] {
        [self.pods.iter().map(String::as_str).collect(), vec![&self.host]]
    }

    fn unit(&self) -> &str {
        &self.host
    }
}

fn throttling(gpu: &Gpu, time: Nanos) -> f64 {
    f64::from(gpu.at(time).is_some_and(|sample| sample.is_throttled))
}

fn examine(case: &Case) -> Verdict {
    let views = || case.open_views().filter(|view| case.may_be_model(view.stage));
    let Some(first) = views().next() else { return Verdict::Silent };
    let gpus = Gpu::all(&case.study.recording);
    if gpus.is_empty() {
        return if case.is_model(first.stage) {
            Verdict::NotChecked(Need::GpuTelemetry)
        } else {
            Verdict::Silent
        };
    }
    if case.clock(&first.rows[0]) != Clock::Wall {
        return Verdict::NotChecked(Need::WallClock);
    }
    let gpus = Devices::find(gpus.iter().collect(), &observations(case, first), |gpu, row| {
        throttling(gpu, row.start.midpoint(row.end))
    });
    // The trace does not say which of a host's GPUs ran a request, so a throttled one speaks for all.
    let sample = |row: &Row| -> Option<GpuSample> {
        gpus.of(&names_of(case, row))
            .iter()
            .filter_map(|gpu| gpu.at(row.start.midpoint(row.end)))
            .max_by_key(|sample| sample.is_throttled)
    };
    if 2 * case.items_in(first).filter(|(_, item)| sample(&item.row).is_some()).count()
        < case.items_in(first).count()
    {
        return Verdict::NotChecked(Need::GpuTelemetryAtThatTime);
    }
    let contrasts = Contrasts::telling(case, views(), |row| Some(sample(row)?.is_throttled));
    let Some(main) = contrasts.0.first() else {
        let held =
            case.claim_slow(|item| sample(&item.row).is_some_and(|sample| !sample.is_throttled));
        return case.rule_out_if_most(&held, "the GPU's clock held while the slow requests ran");
    };
    let Some(strength) = gpus.strength() else { return Verdict::NotChecked(Need::HostNames) };
    let claims = contrasts.claims();
    let samples: Vec<GpuSample> =
        claims.iter().filter_map(|&(idx, _)| sample(&case.item(idx).row)).collect();
    let typical = |reading: fn(&GpuSample) -> Option<f64>| {
        Some(median(samples.iter().filter_map(reading))).filter(|&value| value > 0.0)
    };
    let evidence = Evidence::GpuThrottled {
        clocks_mhz: typical(|sample| sample.clock).zip(typical(|sample| sample.usual_clock)),
        celsius: typical(|sample| sample.temperature),
        effect: main.effect(case),
    };
    Verdict::explains(strength, claims, evidence).then(NextStep::Measure(Measurement::GpuState))
}

fn count(counters: &Counters) -> Option<Counted> {
    let gpus = Gpu::all(&counters.study.recording);
    counters.slower_while(gpus.iter().collect(), throttling, true)
}
