//! Whether the unchanged run is reproduced well enough to predict from.

use tailsight_report::Flag::{Current, From as FromTime, To};
use tailsight_report::number::duration;
use tailsight_report::{Baseline, Fidelity, StageFidelity};

/// Each with the error allowed, and the requests that make it more than a few freaks.
const LIMITS: [(&str, f64, u64); 3] = [("p50", 0.2, 0), ("p95", 0.3, 100), ("p99", 0.5, 400)];
/// A first token is mostly a wait, whose median swings further than that of the whole.
const FIRST_TOKEN_LIMIT: f64 = 0.3;
/// A stage may be off by this share of all the stages' time. Beyond it, the total is right only
/// because two errors cancel, and a change to either stage would undo that.
const STAGE_LIMIT: f64 = 0.3;

/// Why nothing can be predicted.
pub(super) fn misfit(baseline: &Baseline, requests: u64, needs_ttft: bool) -> Option<String> {
    let of_ttft = || ttft_misfit(baseline, requests).filter(|_| needs_ttft);
    let miss = (percentile_misfit(&baseline.latency, "", requests, 0.0))
        .or_else(of_ttft)
        .or_else(|| stage_misfit(&baseline.stages))?;
    Some(format!(
        "The model does not reproduce the unchanged run: {miss}. A setting may be wrong (correct it \
         with {Current}), the settings may have changed meanwhile (choose a stretch with {FromTime} \
         and {To}), the traces may be a sample, or a log may be stamped at each request's end."
    ))
}

pub(super) fn ttft_misfit(baseline: &Baseline, requests: u64) -> Option<String> {
    percentile_misfit(baseline.ttft.as_ref()?, "first token's ", requests, FIRST_TOKEN_LIMIT)
}

fn percentile_misfit(
    fidelity: &Fidelity,
    whose: &str,
    requests: u64,
    least_allowed: f64,
) -> Option<String> {
    let pairs = fidelity.measured_ms.all().into_iter().zip(fidelity.simulated_ms?.all());
    pairs.zip(LIMITS).find_map(|((measured, simulated), (rank, allowed, least))| {
        (requests >= least && (simulated - measured).abs() > allowed.max(least_allowed) * measured)
            .then(|| miss(&format!("{whose}{rank}"), simulated, measured))
    })
}

fn stage_misfit(stages: &[StageFidelity]) -> Option<String> {
    let allowed = STAGE_LIMIT * stages.iter().map(|it| it.measured_ms).sum::<f64>();
    let off =
        |sign: f64| stages.iter().find(|it| sign * (it.simulated_ms - it.measured_ms) > allowed);
    let (long, _short) = (off(1.0)?, off(-1.0)?);
    Some(miss(&format!("mean for {}", long.name), long.simulated_ms, long.measured_ms))
}

fn miss(figure: &str, simulated: f64, measured: f64) -> String {
    format!("its {figure} is {}, and the real one {}", duration(simulated), duration(measured))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fidelity(measured: f64, simulated: f64) -> Fidelity {
        let (measured_ms, simulated_ms) = ([measured; 3].into(), Some([simulated; 3].into()));
        Fidelity { measured_ms, simulated_ms, error: None }
    }

    #[test]
    fn a_right_total_does_not_excuse_a_wrong_part() {
        let right = Baseline { latency: fidelity(100.0, 101.0), ..Baseline::default() };
        let early = Baseline { ttft: Some(fidelity(40.0, 10.0)), ..right.clone() };
        assert_eq!(misfit(&early, 500, false), None);
        assert!(misfit(&early, 500, true).unwrap().contains("first token's p50 is 10 ms"));
        let stage = |name: &str, measured_ms, simulated_ms| StageFidelity {
            name: name.to_owned(),
            measured_ms,
            simulated_ms,
        };
        let stages = vec![stage("waiting", 60.0, 11.0), stage("decode", 40.0, 90.0)];
        assert!(misfit(&Baseline { stages, ..right }, 500, false).unwrap().contains("for decode"));
    }
}
