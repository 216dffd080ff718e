//! What instrumentation costs a request. Fails if a target is missed.

mod collector_down;
mod per_stage;

use std::process::ExitCode;

use tailsight_instrument::Tracer;

const STAGES: [&str; 5] = ["parse", "tokenize", "queue", "forward", "postprocess"];

fn main() -> ExitCode {
    let missed = [per_stage::run(), collector_down::run()].concat();
    missed.iter().for_each(|target| println!("MISSED: {target}"));
    if missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve(tracer: &Tracer) {
    let request = tracer.request("POST /embed");
    for name in STAGES {
        request.stage(name).tag("items", 17);
    }
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).saturating_sub(1)]
}
