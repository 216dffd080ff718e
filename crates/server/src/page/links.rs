//! Where a finding's suggestions and a chart's dots lead.

use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_report::html::Links;
use tailsight_report::{Finding, Group, NextStep, Trial};

use super::{View, diagnosis, request, whatif};
use crate::parameters::Parameters;

pub(super) struct GroupLinks<'a> {
    pub view: &'a View<'a>,
    pub group: &'a Group,
    /// Of the group's first request.
    pub start: Nanos,
}

impl GroupLinks<'_> {
    /// The view's question, for this group alone.
    fn own(&self) -> Parameters {
        let asked = self.view.shared();
        let labels = self.group.labels.iter().filter_map(|(key, it)| Some((key, it.as_ref()?)));
        labels.fold(asked, |asked, (key, value)| asked.and("where", format!("{key}={value}")))
    }
}

impl Links for GroupLinks<'_> {
    fn trial(&self, Trial { change, group }: &Trial) -> String {
        let mut asked = self.own();
        if let Some(name) = group.as_ref().filter(|_| asked.get("endpoint").is_none()) {
            asked = asked.and("where", format!("name={name}"));
        }
        whatif::with_changes(asked, change.as_slice()).link(whatif::PATH)
    }

    fn next_step(&self, finding: &Finding) -> Option<String> {
        let (view, asked) = (self.view, self.view.shared());
        let asked = match finding.next_step.as_ref()? {
            NextStep::Explain => {
                let pinned = asked.during(&view.range).with("request", finding.examples.first()?);
                return Some(pinned.link(request::PATH));
            }
            NextStep::SplitBy(key) => asked.and("by", key),
            NextStep::SkipStart(ms) => {
                let from = (self.start + *ms as Nanos * MILLISECOND) / SECOND * SECOND + SECOND;
                asked.during(&(from..view.range.end))
            }
            NextStep::Service(name) => asked.without(&["endpoint"]).with("service", name),
            NextStep::Metrics | NextStep::TakeProfile | NextStep::Measure(_) => return None,
        };
        Some(asked.link(diagnosis::PATH))
    }

    fn request(&self, trace: &str) -> String {
        self.view.shared().with(request::ROWS, "all").with("request", trace).link(request::PATH)
    }
}
