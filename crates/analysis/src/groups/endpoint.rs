//! What a request was a request for.

use rayon::prelude::*;
use tailsight_model::{SpanIdx, Sym};

use crate::traces::{Request, Traces};

/// The root that a request log gets when it has no column to name its rows.
const UNNAMED_ROW: &str = "request";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Endpoint {
    pub service: Sym,
    name: Sym,
    route: Sym,
    /// The name of the server's view, if that is another.
    served_as: Sym,
}

impl Endpoint {
    pub(super) fn of(traces: &Traces, root: SpanIdx) -> Endpoint {
        let recording = &traces.recording;
        let server = traces.forest.joins.innermost(root);
        let [name, served_as] =
            [root, server].map(|span| traces.names.folded(recording.spans.name[span as usize]));
        Endpoint {
            service: recording.resource_of(server).service,
            name,
            route: traces.names.missing_route(recording, root, &traces.keys.route),
            served_as: if served_as == name { Sym::EMPTY } else { served_as },
        }
    }

    /// Cuts `requests` wherever the endpoint changes. Most services have one that has nearly all.
    pub(super) fn runs<'a>(
        traces: &Traces,
        mut requests: &'a [Request],
    ) -> Vec<(Endpoint, &'a [Request])> {
        let endpoints: Vec<Endpoint> = requests
            .par_iter()
            .with_min_len(1000)
            .map(|it| Endpoint::of(traces, it.root))
            .collect();
        let runs = endpoints.chunk_by(|a, b| a == b);
        runs.filter_map(|run| Some((run[0], requests.split_off(..run.len())?))).collect()
    }

    pub(super) fn without_service(self) -> Endpoint {
        Endpoint { service: Sym::EMPTY, ..self }
    }

    pub(super) fn name(&self, traces: &Traces) -> String {
        match [self.name, self.route, self.served_as]
            .map(|sym| traces.recording.strings.get(sym).trim())
        {
            ["", "", ""] => "(unnamed)".to_owned(),
            [name, "", ""] | [UNNAMED_ROW | "", "", name] => name.to_owned(),
            [name, "", served_as] => format!("{name} > {served_as}"),
            [method, route, _] => format!("{} {route}", method.trim_start_matches("HTTP ")),
        }
    }
}
