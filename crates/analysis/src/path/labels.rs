//! What stages are called: a lasting id, and the shortest name that is unique in the group.

use foldhash::HashMap;
use tailsight_model::{SpanId, StageLabel, Strings, Sym};

use super::{Catalog, Place, StageId};

/// The path of a deeper stage is abbreviated, or the ids of a deep trace would take quadratic room.
const MAX_ID_BYTES: usize = 400;
/// How far up to look for an ancestor that tells namesakes apart.
const MAX_ANCESTORS: usize = 12;

/// One for each stage of `catalog`.
pub fn labels(catalog: &Catalog, strings: &Strings) -> Vec<StageLabel> {
    let text = |sym: Sym| strings.get(sym).trim();
    let parts = |stage: StageId| match catalog[stage].place {
        Place::Span { service, name, peer } => [text(service), text(name), text(peer)],
        _ => [""; 3],
    };
    let all = || (0..catalog.stages.len() as u32).map(StageId);
    let mut names: Vec<String> = all()
        .map(|stage| {
            Some(parts(stage)[1]).filter(|name| !name.is_empty()).unwrap_or("(unnamed)").to_owned()
        })
        .collect();

    let spans: Vec<StageId> =
        all().skip(1).filter(|&stage| matches!(catalog[stage].place, Place::Span { .. })).collect();
    // A few lost spans must not rename the stage that their children belong to.
    let is_placed = |stage: StageId| {
        std::iter::successors(Some(stage), |&it| Some(catalog[it].parent))
            .take_while(|&it| it != StageId::ROOT)
            .take(MAX_ANCESTORS)
            .all(|it| catalog[it].has_true_parent)
    };
    let placed = foldhash::HashSet::from_iter(
        spans.iter().filter(|&&it| is_placed(it)).map(|&it| parts(it)),
    );
    for &stage in spans.iter().filter(|&&it| !is_placed(it) && placed.contains(&parts(it))) {
        names[stage.index()] += " (parent lost)";
    }
    qualify(
        &mut names,
        &spans,
        |stage| parts(stage)[0],
        |name, service| format!("{service}: {name}"),
    );
    qualify(&mut names, &spans, |stage| parts(stage)[2], |name, peer| format!("{name} ({peer})"));
    let mut ancestors: Vec<StageId> = all().collect();
    let own_names = names.clone();
    for _ in 0..MAX_ANCESTORS {
        ancestors.iter_mut().for_each(|ancestor| *ancestor = catalog[*ancestor].parent);
        let ancestor = |stage: StageId| match ancestors[stage.index()] {
            StageId::ROOT => "",
            ancestor => own_names[ancestor.index()].as_str(),
        };
        if !qualify(&mut names, &spans, ancestor, |name, ancestor| format!("{name} in {ancestor}"))
        {
            break;
        }
    }

    let mut labels: Vec<StageLabel> = Vec::with_capacity(names.len());
    let mut uses = HashMap::<String, usize>::default();
    for stage in all() {
        let parent = Some(catalog[stage].parent).filter(|&parent| parent != StageId::ROOT);
        let own_step = |stage: StageId| step(parts(stage), parts(catalog[stage].parent)[0]);
        let (step, mut name) = match catalog[stage].place {
            Place::Span { .. } => (own_step(stage), names[stage.index()].clone()),
            Place::Around(server) if catalog[server].is_joined => {
                ("outside the server".to_owned(), "outside the server".to_owned())
            }
            gap => {
                let inside = parent.map(|parent| format!(" in {}", labels[parent.index()].name));
                let sides = gap_sides(gap, |side| labels[side.index()].name.clone());
                let inside =
                    inside.filter(|_| !matches!(gap, Place::Around(_))).unwrap_or_default();
                (
                    format!("unobserved{}", gap_sides(gap, own_step)),
                    format!("unobserved{inside}{sides}"),
                )
            }
        };
        if stage != StageId::ROOT {
            let uses = uses.entry(name.clone()).or_default();
            *uses += 1;
            if *uses > 1 {
                name += &format!(" #{uses}");
            }
        }
        let id = match parent.map(|parent| &labels[parent.index()].id) {
            None => step,
            Some(path) if path.len() <= MAX_ID_BYTES => format!("{path} > {step}"),
            Some(path) => format!("{} > {step}", SpanId::hashed(path.as_bytes())),
        };
        let service = [stage, catalog[stage].parent]
            .into_iter()
            .map(|stage| parts(stage)[0])
            .find(|s| !s.is_empty());
        let (kind, is_gap) =
            (catalog[stage].kind, !matches!(catalog[stage].place, Place::Span { .. }));
        labels.push(StageLabel { id, name, service: service.map(str::to_owned), kind, is_gap });
    }
    labels
}

fn step([service, name, peer]: [&str; 3], parent_service: &str) -> String {
    let service = if service == parent_service { String::new() } else { format!("{service}: ") };
    let peer = if peer.is_empty() { String::new() } else { format!(" ({peer})") };
    format!("{service}{name}{peer}").trim_start_matches(": ").to_owned()
}

fn gap_sides(gap: Place, name: impl Fn(StageId) -> String) -> String {
    match gap {
        Place::Gap { after: Some(after), before: Some(before) } if after == before => {
            format!(" between calls of {}", name(after))
        }
        Place::Gap { after: Some(after), before: Some(before) } => {
            format!(" between {} and {}", name(after), name(before))
        }
        Place::Gap { after: Some(after), .. } => format!(" after {}", name(after)),
        Place::Gap { before: Some(before), .. } => format!(" before {}", name(before)),
        Place::Around(callee) => format!(" around {}", name(callee)),
        _ => String::new(),
    }
}

/// Adds `detail` to the names that are shared, where it tells their stages apart. Says whether any
/// name was shared.
fn qualify<'a>(
    names: &mut [String],
    stages: &[StageId],
    detail: impl Fn(StageId) -> &'a str,
    join: impl Fn(&str, &str) -> String,
) -> bool {
    let mut namesakes = HashMap::<String, Vec<StageId>>::default();
    for &stage in stages {
        namesakes.entry(names[stage.index()].clone()).or_default().push(stage);
    }
    namesakes.retain(|_, stages| stages.len() > 1);
    for (name, stages) in &namesakes {
        if stages.iter().any(|&stage| detail(stage) != detail(stages[0])) {
            for &stage in stages.iter().filter(|&&stage| !detail(stage).is_empty()) {
                names[stage.index()] = join(name, detail(stage));
            }
        }
    }
    !namesakes.is_empty()
}
