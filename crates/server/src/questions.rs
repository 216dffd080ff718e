//! The commands' questions, put to a time range of the source. The API, the page and the alerts
//! all ask through here, and so agree.

use std::ops::Range;

use tailsight_analysis::{Instant, Metric, Options, Study};
use tailsight_collect::now;
use tailsight_compare::Unchecked;
use tailsight_model::time::{MAX_DURATION, SECOND, parse_duration, to_ms};
use tailsight_model::{Change, ChangeKind, Nanos, SampleReason, SourceCoverage, TraceId};
use tailsight_pipeline::{ExtractError, open_extract};
use tailsight_report::number::duration;
use tailsight_report::{
    AnalyzeReport, Arguments, BudgetCheck, Diff, Explanation, Flag, Operand, WhatIf,
};
use tailsight_store::{Detail, Ended, Extract, Query, Step};
use tailsight_whatif as whatif;
use tailsight_whatif::Question;

use crate::api::usual_step;
use crate::app::App;
use crate::error::Unanswered;
use crate::parameters::{self, BASELINE, Parameters, SELECTION, show_time};

/// What one question reads whole. This many take about a second and 150 MB.
pub(crate) const MAX_SPANS: u64 = 500_000;
/// Enough to say which replicas and versions there were, in a tenth of the time.
const SKETCH_SPANS: u64 = 50_000;
const USUAL_LENGTH: Nanos = 900 * SECOND;
const SHORTEST_USUAL_LENGTH: Nanos = 60 * SECOND;
const SOURCE_NAME: &str = "the store";
/// The defaults of `diff` and `whatif`.
const DIFF_THRESHOLD: f64 = 0.1;
const WHATIF_SEED: u64 = 1;
/// The parameter that corrects today's settings.
pub(crate) const CURRENT: &str = "current";

/// A range, ready to be questioned.
pub(crate) struct Window {
    pub study: Study,
    pub coverage: SourceCoverage,
    /// With which a command reads the same requests.
    pub arguments: Arguments,
}

impl Window {
    /// How much of its `range` could be read whole, if it was not and the spans are still there.
    pub(crate) fn whole_length(&self, range: &Range<Nanos>) -> Option<Nanos> {
        let sample = self.coverage.sample.filter(|it| it.reason == SampleReason::LongRange)?;
        let share =
            MAX_SPANS as f64 / 2.0 / (sample.spans + self.coverage.pending_spans).max(1) as f64;
        let seconds = (share.min(0.5) * (range.end - range.start) as f64) as Nanos / SECOND;
        Some(seconds.max(1) * SECOND)
    }
}

/// The end of the present second.
pub(crate) fn present() -> Nanos {
    (now() / SECOND + 1) * SECOND
}

impl App {
    /// With no range given, the last quarter of an hour that has spans.
    pub(crate) fn range(&self, asked: &Parameters) -> Result<Range<Nanos>, Unanswered> {
        let [from, to] = ["from", "to"].map(|key| asked.read(key, parameters::time));
        let (from, to, since) = (from?, to?, asked.read("since", parameters::length)?);
        let end = to.unwrap_or_else(present);
        let range = match (from, since) {
            (Some(_), Some(_)) => {
                return Err(Unanswered::BadQuestion("give from or since, not both".to_owned()));
            }
            (Some(from), None) => from..end,
            (None, None) if to.is_none() => match self.extent_until(end)? {
                Some(extent) => {
                    let last = (extent.end + SECOND - 1) / SECOND * SECOND;
                    let end = if last < end - USUAL_LENGTH { last } else { end };
                    let first = extent.start / SECOND * SECOND;
                    first.clamp(end - USUAL_LENGTH, end - SHORTEST_USUAL_LENGTH)..end
                }
                None => end - USUAL_LENGTH..end,
            },
            (None, since) => end - since.unwrap_or(USUAL_LENGTH)..end,
        };
        match range.is_empty() {
            true => Err(Unanswered::BadQuestion(
                "give a start that is before the end, and not in the future".to_owned(),
            )),
            false => Ok(range),
        }
    }

    /// A span from a host whose clock is ahead must not hide the last ones that are past.
    fn extent_until(&self, present: Nanos) -> Result<Option<Range<Nanos>>, Unanswered> {
        let Some(extent) = self.source.extent()? else { return Ok(None) };
        if extent.end <= present + USUAL_LENGTH || extent.start >= present {
            return Ok(Some(extent));
        }
        let mut last = extent.start.max(present - MAX_DURATION)..present;
        for step in [3600 * SECOND, 60 * SECOND] {
            let steps = self.source.history(last.clone(), step, Detail::Endpoints)?;
            last = steps
                .into_iter()
                .next_back()
                .map_or(last, |it| it.range.start..it.range.end.min(present));
        }
        Ok(Some(extent.start..last.end))
    }

    /// The question as it is, or moved to the time of the trace that it asks for.
    pub(crate) fn at_its_request(&self, asked: Parameters) -> Result<Parameters, Unanswered> {
        let Some(trace) = asked_trace(&asked) else { return Ok(asked) };
        if self.source.locate(trace, self.range(&asked)?)?.is_some() {
            return Ok(asked);
        }
        Ok(match self.source.locate(trace, 0..Nanos::MAX)? {
            Some(start) => {
                let from = (start / SECOND * SECOND - USUAL_LENGTH / 2).max(0);
                asked.during(&(from..from + USUAL_LENGTH))
            }
            None => asked,
        })
    }

    /// The totals of a range in a few dozen steps.
    pub(crate) fn outline(
        &self,
        range: &Range<Nanos>,
        detail: Detail,
    ) -> Result<Vec<Step>, Unanswered> {
        const STEPS: Nanos = 45;
        Ok(self.source.history(range.clone(), usual_step(range, STEPS), detail)?)
    }

    /// The part of `range` from its first request to its last, given its `outline`.
    pub(crate) fn busy_part(
        &self,
        range: &Range<Nanos>,
        outline: &[Step],
        detail: Detail,
    ) -> Result<Option<Range<Nanos>>, Unanswered> {
        let ends_of = |steps: &[Step], range: &Range<Nanos>| {
            Some([steps.first()?, steps.last()?].map(|it| overlap(&it.range, range)))
        };
        let Some(mut ends) = ends_of(outline, range) else { return Ok(None) };
        for (side, end) in ends.iter_mut().enumerate() {
            while end.end - end.start > SECOND {
                match ends_of(&self.outline(end, detail)?, end).map(|finer| finer[side].clone()) {
                    Some(finer) if finer != *end => *end = finer,
                    _ => break,
                }
            }
        }
        Ok(Some(ends[0].start..ends[1].end))
    }

    /// All requests of a range, or a small sample of them.
    pub(crate) fn sketch(&self, range: &Range<Nanos>) -> Result<Study, Unanswered> {
        let extract = |query: &Query| {
            self.source.extract(&Query {
                range: query.range.clone(),
                max_spans: SKETCH_SPANS,
                trace: None,
            })
        };
        Ok(self.window_of(&Parameters::default(), range, extract)?.study)
    }

    pub(crate) fn window(
        &self,
        asked: &Parameters,
        range: &Range<Nanos>,
    ) -> Result<Window, Unanswered> {
        self.window_of(asked, range, |query| self.source.extract(query))
    }

    /// Of the requests that ended in `range`, however long ago they started.
    pub(crate) fn window_of_ended(
        &self,
        asked: &Parameters,
        range: &Range<Nanos>,
    ) -> Result<Window, Unanswered> {
        self.window_of(asked, range, |query| self.source.extract_ended(query))
    }

    pub(crate) fn window_to_replay(
        &self,
        asked: &Parameters,
        range: &Range<Nanos>,
    ) -> Result<Window, Unanswered> {
        self.window_of(asked, range, |query| self.source.extract_unbroken(query))
    }

    fn window_of(
        &self,
        asked: &Parameters,
        range: &Range<Nanos>,
        extract: impl FnOnce(&Query) -> Result<Extract, tailsight_store::Error>,
    ) -> Result<Window, Unanswered> {
        let options = self.options(asked, range)?;
        let query = Query { range: range.clone(), max_spans: MAX_SPANS, trace: asked_trace(asked) };
        let mut extract = Extract { withholds_content: !self.keeps_content, ..extract(&query)? };
        if let Some(Ended { offset, ignored_offset, .. }) = &extract.ended {
            let judged =
                "Alerts judge them as they arrive, but the page shows them at their own time";
            let ignored = "Alerts take them for a replay, and leave them out";
            for (offset, outcome) in [(offset, judged), (ignored_offset, ignored)] {
                let Some(offset) = offset else { continue };
                let (length, side) =
                    (duration(to_ms(offset.abs())), if *offset < 0 { "before" } else { "after" });
                let message = format!(
                    "some spans are dated about {length} {side} their arrival. {outcome}. Check their \
                     host's clock and exporter"
                );
                self.health.warn(outcome, &message);
            }
        }
        let study =
            open_extract(&mut extract, SOURCE_NAME, options).map_err(|error| match error {
                ExtractError::Empty(reason) => Unanswered::NoData(reason),
                ExtractError::Unreadable(error) => Unanswered::Unavailable(error.to_string()),
                ExtractError::Unanswerable(error) => error.into(),
            })?;
        Ok(Window { study, coverage: extract.coverage, arguments: self.arguments(asked, range) })
    }

    fn arguments(&self, asked: &Parameters, range: &Range<Nanos>) -> Arguments {
        let mut arguments =
            Arguments { inputs: vec![Operand::Path(self.url.clone())], ..Arguments::default() };
        arguments.range =
            vec![(Flag::From, show_time(range.start)), (Flag::To, show_time(range.end))];
        let flags = asked.pairs().filter(|(key, _)| SELECTION.contains(key));
        arguments.flags.extend(flags.map(|(key, value)| (key.to_owned(), value.to_owned())));
        arguments
    }

    fn options(&self, asked: &Parameters, range: &Range<Nanos>) -> Result<Options, Unanswered> {
        let objective = |text: &str| parse_duration(text).ok_or("give a time such as 200ms");
        Ok(Options {
            percentile: asked.percentile()?,
            metric: asked.read("metric", str::parse)?.unwrap_or(Metric::Latency),
            service: asked.get("service").map(str::to_owned),
            by: asked.all("by").flat_map(|keys| keys.split(',')).map(str::to_owned).collect(),
            conditions: asked.read_all("where", str::parse)?,
            from: Some(Instant::Wall(range.start)),
            to: Some(Instant::Wall(range.end)),
            kinds: self.kinds.clone(),
            slo: asked.read("slo", objective)?,
        })
    }

    /// `endpoint` as conditions. Of numbered names that the range has too few of to fold, the busiest.
    pub(crate) fn of_endpoint_alone(
        &self,
        asked: &Parameters,
        range: &Range<Nanos>,
    ) -> Result<Parameters, Unanswered> {
        let Some(id) = asked.get("endpoint").filter(|_| asked.get("service").is_none()) else {
            return Ok(asked.clone());
        };
        let totals = self.source.totals(range.clone())?;
        let known = totals.endpoints.iter().filter(|endpoint| endpoint.answers_to(id));
        let known = known.max_by(|a, b| a.requests().total_cmp(&b.requests()));
        let (service, name) = known.map_or(("", id), |it| (&it.service, &it.name));
        let asked = asked.clone().and("where", format!("name={name}"));
        Ok(if service.is_empty() {
            asked
        } else {
            asked.and("where", format!("service={service}"))
        })
    }

    pub(crate) fn explain(
        &self,
        asked: &Parameters,
        range: &Range<Nanos>,
    ) -> Result<Explanation, Unanswered> {
        let id = asked.get("request").map(str::trim);
        Ok(tailsight_causes::explain(&self.window(asked, range)?.study, id)?)
    }

    /// The baseline comes first.
    pub(crate) fn diff(
        &self,
        asked: &Parameters,
        ranges: [Range<Nanos>; 2],
    ) -> Result<(Diff, [Study; 2]), Unanswered> {
        let before = self.window(asked, &ranges[0]).map_err(|error| match error {
            Unanswered::NoData(reason) => Unanswered::NoData(format!("in the baseline, {reason}")),
            other => other,
        })?;
        let studies = [before.study, self.window(asked, &ranges[1])?.study];
        let names = ranges.map(|it| format!("{} to {}", show_time(it.start), show_time(it.end)));
        Ok((tailsight_compare::diff(studies.each_ref(), names, DIFF_THRESHOLD)?, studies))
    }

    pub(crate) fn check(&self, window: &Window) -> Result<BudgetCheck, Unanswered> {
        let lacking = "the server has no budget. Start it with --budget FILE";
        let budget = self.budget.as_ref().ok_or(Unanswered::BadQuestion(lacking.to_owned()))?;
        Ok(tailsight_compare::check(&window.study, budget, Unchecked::IsListed)?)
    }
}

pub(crate) fn analyze(window: &Window) -> Result<AnalyzeReport, Unanswered> {
    Ok(tailsight_pipeline::analyze(&window.study, &window.arguments)?)
}

pub(crate) fn whatif(asked: &Parameters, window: &Window) -> Result<WhatIf, Unanswered> {
    let current = asked.read_all(CURRENT, Change::parse_current)?;
    let mut question = Question { current, seed: WHATIF_SEED, ..Question::default() };
    for &kind in ChangeKind::ALL {
        question.changes.extend(asked.read_all(kind.name(), |text| Change::parse(kind, text))?);
    }
    Ok(whatif::whatif(&window.study, &[], &question)?)
}

/// By default, as long a time just before.
pub(crate) fn baseline(
    asked: &Parameters,
    range: &Range<Nanos>,
) -> Result<Range<Nanos>, Unanswered> {
    let before = (range.start - (range.end - range.start)).max(0)..range.start;
    Ok(asked.range(BASELINE)?.unwrap_or(before))
}

fn asked_trace(asked: &Parameters) -> Option<TraceId> {
    let hex = asked.get("request")?.trim().trim_start_matches("0x");
    u128::from_str_radix(hex, 16).ok().map(TraceId)
}

/// Empty if they have none.
pub(crate) fn overlap(a: &Range<Nanos>, b: &Range<Nanos>) -> Range<Nanos> {
    a.start.max(b.start)..a.end.min(b.end)
}
