//! What was wrong with the input, and what was done about it. Nothing is mended in silence.

use std::collections::BTreeMap;

use crate::{Coverage, SourceId};

/// Only the first few problems of a file are spelled out; the rest are counted.
const MAX_PROBLEMS_PER_SOURCE: usize = 5;

macro_rules! repairs {
    ($($variant:ident $name:literal $description:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Repair { $(#[doc = $description] $variant,)* }

        impl Repair {
            /// The public name, as in JSON reports.
            pub fn name(self) -> &'static str {
                match self { $(Repair::$variant => $name,)* }
            }

            pub fn description(self) -> &'static str {
                match self { $(Repair::$variant => $description,)* }
            }
        }
    };
}

repairs! {
    BadRecord "bad_record" "unreadable records skipped",
    BadValue "bad_value" "unreadable values left out",
    CutShort "cut_short" "files cut short, read up to the cut",
    UnescapedText "unescaped_text" "request ids with unescaped characters recovered",
    Untimed "untimed" "spans without a usable start or end dropped",
    NegativeDuration "negative_duration" "spans that end before they start dropped",
    Duplicate "duplicate" "duplicate spans dropped",
    Fragment "fragment" "span fragments merged",
    ReusedId "reused_id" "spans with a reused id kept apart",
    Cycle "cycle" "parent cycles broken",
    OrphanAdopted "orphan_adopted" "orphan spans attached to their trace's root",
    OrphanAsRequest "orphan_as_request" "spans whose caller is not in the data taken as requests",
    OrphanDropped "orphan_dropped" "orphan spans dropped, their request being lost",
    Shifted "shifted" "spans shifted for clock skew",
    Anchored "anchored" "spans moved to the wall clock by an anchor",
    Clipped "clipped" "spans clipped to their parent",
    Outside "outside" "spans wholly outside their parent ignored",
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Repairs(BTreeMap<Repair, u64>);

impl Repairs {
    pub fn count(&mut self, repair: Repair) {
        self.add(repair, 1);
    }

    pub fn add(&mut self, repair: Repair, count: u64) {
        if count > 0 {
            *self.0.entry(repair).or_default() += count;
        }
    }

    pub fn get(&self, repair: Repair) -> u64 {
        self.0.get(&repair).copied().unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Repair, u64)> + '_ {
        self.0.iter().map(|(&repair, &count)| (repair, count))
    }

    pub fn absorb(&mut self, other: &Repairs) {
        other.iter().for_each(|(repair, count)| self.add(repair, count));
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub source: SourceId,
    /// Starts with the place, if there is one, and ends with the remedy.
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct ReadLog {
    /// Span records as written, including those dropped later, plus the spans made from rows.
    pub spans_read: u64,
    pub repairs: Repairs,
    pub coverage: Coverage,
    /// What a server told a client of its own settings.
    pub settings: Vec<crate::Change>,
    problems: BTreeMap<SourceId, Vec<String>>,
}

impl ReadLog {
    /// Counts a repair, and describes it if it is among the first of its file.
    pub fn repaired(&mut self, repair: Repair, source: SourceId, message: impl FnOnce() -> String) {
        self.repairs.count(repair);
        if repair == Repair::CutShort {
            self.coverage.of_mut(source).is_cut_short = true;
        }
        self.problem(source, message);
    }

    pub fn problem(&mut self, source: SourceId, message: impl FnOnce() -> String) {
        let messages = self.problems.entry(source).or_default();
        if messages.len() < MAX_PROBLEMS_PER_SOURCE {
            messages.push(message());
        }
    }

    /// Replaces the file's other problems, which follow from this one or would crowd it out.
    pub fn refused(&mut self, source: SourceId, message: String) {
        self.coverage.of_mut(source).is_refused = true;
        self.problems.insert(source, vec![message]);
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> + '_ {
        self.problems.iter().flat_map(|(&source, messages)| {
            messages.iter().map(move |message| Problem { source, message: message.clone() })
        })
    }

    pub fn absorb(&mut self, other: &ReadLog) {
        self.spans_read += other.spans_read;
        self.coverage.absorb(&other.coverage);
        self.repairs.absorb(&other.repairs);
        self.settings.extend_from_slice(&other.settings);
        for problem in other.problems() {
            self.problem(problem.source, || problem.message);
        }
    }
}
