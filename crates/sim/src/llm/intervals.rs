//! Who decoded between each two instants at which anybody started, had a first token or ended.

use super::cost::{Terms, attention};
use super::record::Visit;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Interval {
    pub length: f64,
    pub rows: f64,
    pub context: f64,
    /// The prefill of those who come back from a preemption.
    pub recomputed: Terms,
}

/// The intervals, and for each visit whether it was preempted. No record marks a preemption, so the
/// newest are taken to stand still while the context of all exceeds `kv_tokens`. `visits` are in
/// order of their start.
pub(super) fn find(
    visits: &[Visit],
    instants: &[f64],
    step: f64,
    kv_tokens: Option<u64>,
) -> (Vec<Interval>, Vec<bool>) {
    let capacity = kv_tokens.map_or(f64::INFINITY, |tokens| tokens as f64);
    let [mut paused_for, mut lost] = [0.0f64; 2].map(|zero| vec![zero; visits.len()]);
    let mut was_preempted = vec![false; visits.len()];
    let (mut running, mut begun) = (Vec::new(), 0);
    let interval = |pair: &[f64]| {
        let (length, middle) = (pair[1] - pair[0], (pair[0] + pair[1]) / 2.0);
        while visits.get(begun).is_some_and(|visit| visit.start <= pair[0]) {
            running.push(begun);
            begun += 1;
        }
        running.retain(|&nth| visits[nth].end > pair[0]);
        let (mut interval, mut held) = (Interval { length, ..Interval::default() }, 0.0);
        for &nth in &running {
            let visit = &visits[nth];
            if visit.first_token > pair[0] || visit.end - visit.first_token <= step / 2.0 {
                continue;
            }
            let (level, slope) = visit.context_line();
            let context = level + slope * middle;
            held += context;
            if held > capacity && interval.rows > 0.0 {
                paused_for[nth] += length;
                lost[nth] = (held - capacity).clamp(lost[nth].min(context), context);
                was_preempted[nth] |= paused_for[nth] > step;
                continue;
            }
            let lost = std::mem::take(&mut lost[nth]);
            if std::mem::take(&mut paused_for[nth]) > step {
                interval.recomputed +=
                    Terms::of_prefill(0.0, lost, attention(lost, context - lost));
            }
            interval.rows += 1.0 + visit.job.drafted;
            interval.context += context;
        }
        interval
    };
    (instants.windows(2).map(interval).collect(), was_preempted)
}
