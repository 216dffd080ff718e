//! Which groups of the runs are the same group.

use foldhash::HashMap;
use tailsight_analysis::Error;
use tailsight_report::UnmatchedGroup;
use tailsight_report::number::list;

use super::MAX_GROUPS_NAMED;
use super::pair::presence;

/// A group, and what stands for it in each of the runs that have it.
pub(super) struct Named<T> {
    pub name: String,
    pub requests: u64,
    pub runs: Vec<T>,
}

/// Each group that both sides have, before and after, and then the others.
type Matched<T> = (Vec<[Vec<T>; 2]>, Vec<UnmatchedGroup>);

/// Each side is given as its runs, and each run as its groups, largest first.
pub(super) fn match_groups<T>(sides: [Vec<Vec<Named<T>>>; 2]) -> Result<Matched<T>, Error> {
    // One model against another, or logs that are named after their files.
    if sides.iter().flatten().all(|groups| groups.len() == 1) {
        let only = sides.map(|runs| runs.into_iter().flatten().flat_map(|it| it.runs).collect());
        return Ok((vec![only], Vec::new()));
    }
    let [(before, earlier), (after, later)] = sides.map(gather);
    if !after.iter().any(|it| earlier.contains_key(&it.name)) {
        let [before, after] = [before, after].map(|groups| {
            list(&Vec::from_iter(groups.into_iter().take(MAX_GROUPS_NAMED).map(|it| it.name)))
        });
        return Err(Error::NoCommonGroup { before, after });
    }
    let alone = |it: &Named<T>| {
        let is_in = [&earlier, &later].map(|names| names.contains_key(&it.name));
        let (name, presence) = (it.name.clone(), presence(is_in).to_owned());
        (is_in != [true; 2]).then_some(UnmatchedGroup { name, presence, requests: it.requests })
    };
    let mut unmatched: Vec<_> = before.iter().chain(&after).filter_map(alone).collect();
    unmatched.sort_by_key(|group| std::cmp::Reverse(group.requests));
    let mut before = Vec::from_iter(before.into_iter().map(Some));
    let paired = |it: Named<T>| Some([before[*earlier.get(&it.name)?].take()?.runs, it.runs]);
    Ok((after.into_iter().filter_map(paired).collect(), unmatched))
}

/// The groups of a side, and the place of each name. Of two namesakes in a run, the larger stays.
fn gather<T>(runs: Vec<Vec<Named<T>>>) -> (Vec<Named<T>>, HashMap<String, usize>) {
    let (mut all, mut places) = (Vec::<Named<T>>::new(), HashMap::default());
    for groups in runs {
        let mut seen = foldhash::HashSet::default();
        for group in groups.into_iter().filter(|it| seen.insert(it.name.clone())) {
            let place = *places.entry(group.name.clone()).or_insert(all.len());
            match all.get_mut(place) {
                Some(known) => {
                    known.requests += group.requests;
                    known.runs.extend(group.runs);
                }
                None => all.push(group),
            }
        }
    }
    (all, places)
}
