//! Heat or a power cap held the GPU's clock down. A warm GPU whose clock holds is not throttling.

use tailsight_analysis::counters::{Gpu, GpuSample, Step};
use tailsight_analysis::stats::median;
use tailsight_model::Clock;
use tailsight_report::{CauseId, Evidence, Measurement, Need, NextStep, Strength};

use crate::case::{Case, Row};
use crate::contrast::Contrasts;
use crate::counters::{Counted, Counters};
use crate::series::on_host;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::GpuThrottle, Rank::Event, examine).counted(count);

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
    // The trace does not say which of a host's GPUs ran a request, so a throttled one speaks for all.
    let sample = |row: &Row| -> Option<GpuSample> {
        let own = on_host(case, row, &gpus, |gpu| vec![&gpu.host]);
        own.iter()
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
    Verdict::explains(Strength::Counters, claims, evidence)
        .then(NextStep::Measure(Measurement::GpuState))
}

fn count(counters: &Counters) -> Option<Counted> {
    let gpus = Gpu::all(&counters.study.recording);
    let is_throttled = |step: &Step| {
        gpus.iter().any(|gpu| gpu.at(step.middle()).is_some_and(|sample| sample.is_throttled))
    };
    counters.slower_while(is_throttled, true)
}
