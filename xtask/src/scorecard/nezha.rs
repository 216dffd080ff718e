//! Measures how often the top stage points at the faulty service in Nezha's microservice traces.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::judge::{self, Group};

/// How close the top stage is to the fault; the closest comes first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Aim {
    Service,
    /// The caller's side of a call to the service, where a network delay shows.
    CallToIt,
    ElsewhereInCaller,
    Miss,
}

pub fn report(binary: &Path, folder: &Path) -> Result<()> {
    let labels = std::fs::read_to_string(folder.join("labels.tsv"))?;
    println!("\nNezha faults\n{:18} {:18} fault", "largest group", "worst tail");
    let mut aims = Vec::new();
    for line in labels.lines().skip(1) {
        let cells: Vec<_> = line.split('\t').collect();
        let (file, pod) = (cells[0], cells.get(3).context("labels.tsv names no pod")?);
        // A pod is named after its service, its replica set and itself.
        let service = pod.rsplitn(3, '-').last().unwrap_or(pod);
        let groups = judge::analyze(binary, &[folder.join(file)], None)?;
        let excess = |group: &Group| group.0["tail_excess_ms"].as_f64().unwrap_or(0.0);
        let worst = groups.iter().max_by(|a, b| excess(a).total_cmp(&excess(b)));
        let both = [&groups[0], worst.unwrap_or(&groups[0])].map(|group| aim(group, service));
        let [in_largest, in_worst] = both.map(|aim| format!("{aim:?}"));
        println!("{in_largest:18} {in_worst:18} {file}: {} in {service}", cells[2]);
        aims.push(both);
    }
    for (least, meaning) in [
        (Aim::ElsewhereInCaller, "the service, or any stage of a caller"),
        (Aim::CallToIt, "the service, or a call to it"),
    ] {
        let [in_largest, in_worst] = [0, 1].map(|rule| {
            format!("{} of {}", aims.iter().filter(|both| both[rule] <= least).count(), aims.len())
        });
        println!("{in_largest:18} {in_worst:18} {meaning}");
    }
    Ok(())
}

fn aim(group: &Group, faulty: &str) -> Aim {
    let Some(top) = group.stages().first() else { return Aim::Miss };
    if top["service"] == faulty {
        return Aim::Service;
    }
    // The request itself is the parent of the stages that have none.
    let parent = |stage: &Value| {
        group.stages().iter().find(|other| other["id"] == stage["parent"]).unwrap_or(&group.0)
    };
    let in_faulty = group.stages().iter().filter(|stage| stage["service"] == faulty);
    let calls: Vec<_> = in_faulty.map(parent).filter(|call| call["service"] != faulty).collect();
    let is_gap_around = |call: &Value| {
        let name = top["id"].as_str().and_then(|id| id.rsplit(" > ").next()).unwrap_or_default();
        top["parent"] == call["id"] && name.starts_with(&format!("unobserved around {faulty}"))
    };
    if calls.iter().any(|call| call["id"] == top["id"] || is_gap_around(call)) {
        Aim::CallToIt
    } else if calls.iter().any(|call| call["service"] == top["service"]) {
        Aim::ElsewhereInCaller
    } else {
        Aim::Miss
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_top_stage_is_placed_relative_to_the_faulty_service() {
        let stages = [
            ("call > cart: get", "cart", Some("call"), Aim::Service),
            ("call", "web", None, Aim::CallToIt),
            ("call > unobserved around cart: get", "web", Some("call"), Aim::CallToIt),
            ("render", "web", None, Aim::ElsewhereInCaller),
            ("ads: pick", "ads", None, Aim::Miss),
        ];
        for top in 0..stages.len() {
            let mut listed = stages.map(
                |(id, service, parent, _)| json!({"id": id, "service": service, "parent": parent}),
            );
            listed.swap(0, top);
            let group = Group(json!({"service": "web", "stages": listed}));
            assert_eq!(aim(&group, "cart"), stages[top].3);
        }
    }
}
