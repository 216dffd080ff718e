//! Decides whether the files of one folder are scrapes of one server or of several.
//!
//! Subtracting one pod's counters from another's gives figures that look sound and mean nothing,
//! so any sign of different pods keeps the files apart.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tailsight_model::signals::Signal;
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, Recording, Series, Sym, TimeSource};

use super::origin::{split_path, stem};
use crate::dialects::metrics::{Lexicon, is_ordinary_counter};

const POD_WORDS: &[&str] =
    &["pod", "replica", "node", "host", "worker", "instance", "server", "shard", "rank"];
const EARLY_WORDS: &[&str] = &["before", "start", "begin", "first", "pre", "old"];
const LATE_WORDS: &[&str] = &["after", "end", "stop", "last", "second", "post", "new"];
/// Files written closer together than this were copied or unpacked, not scraped.
const MIN_REAL_INTERVAL: Nanos = SECOND / 2;

type NameAndLabels<'a> = (Sym, &'a [(Sym, Sym)]);

/// A file, or the files whose names differ only in their time.
struct Candidate<'a> {
    target: Sym,
    stem: String,
    time_source: TimeSource,
    first: Nanos,
    last: Nanos,
    /// The first and last value of each counter.
    counters: HashMap<NameAndLabels<'a>, (f64, f64)>,
    started: Option<f64>,
    server: Option<&'static str>,
    /// The first word of its first metric, which stands in for an unknown server's name.
    family: &'a str,
}

pub(crate) fn join_targets(recording: &mut Recording) {
    if recording.series.targets.len() < 2 {
        return;
    }
    let mut neighbours = BTreeMap::<_, Vec<Candidate>>::new();
    for candidate in candidates(recording) {
        let folder = split_path(recording.strings.get(candidate.target)).0;
        let is_second_view = recording.series.targets[&candidate.target].is_second_view;
        let kind = candidate.server.unwrap_or(candidate.family);
        neighbours.entry((folder, kind, is_second_view)).or_default().push(candidate);
    }
    let mut joins = Vec::new();
    for ((folder, ..), mut files) in neighbours.into_iter().filter(|(_, files)| files.len() > 1) {
        let is_sequence = put_in_order(&mut files);
        if !are_different_pods(&files, is_sequence) {
            let name = format!("{folder}/{}..{}", files[0].stem, files[files.len() - 1].stem);
            joins.push((name, shifts(&files), !are_timed(&files), !is_sequence));
        }
    }
    let mut moves = HashMap::default();
    for (name, shifts, is_untimed, is_assumed) in joins {
        let name = recording.strings.intern(&name);
        for (old, shift) in shifts {
            moves.insert(old, (name, if is_untimed { shift } else { 0 }));
            recording.series.targets.entry(old).and_modify(|target| {
                target.is_assumed = is_assumed;
                if is_untimed {
                    target.time_source = TimeSource::Unknown;
                }
            });
        }
    }
    if !moves.is_empty() {
        recording.series.move_targets(&moves);
    }
}

/// In the order in which they were read. A target that is a whole folder is settled already.
fn candidates(recording: &Recording) -> Vec<Candidate<'_>> {
    let strings = &recording.strings;
    let folders: foldhash::HashSet<&str> =
        recording.sources.iter().map(|source| split_path(&source.name).0).collect();
    let mut lexicon = Lexicon::default();
    let mut found = BTreeMap::<Sym, Candidate>::new();
    for Series { key, points, .. } in recording.series.all() {
        let path = strings.get(key.target);
        let target = recording.series.targets.get(&key.target).filter(|_| !folders.contains(path));
        let (Some(target), Some(first), Some(last)) = (target, points.first(), points.last())
        else {
            continue;
        };
        let candidate = found.entry(key.target).or_insert_with(|| Candidate {
            target: key.target,
            stem: stem(split_path(path).1).to_lowercase(),
            time_source: target.time_source,
            first: first.time,
            last: last.time,
            counters: HashMap::default(),
            started: None,
            server: None,
            family: strings.get(key.name).split(['_', ':']).next().unwrap_or(""),
        });
        candidate.first = candidate.first.min(first.time);
        candidate.last = candidate.last.max(last.time);
        match lexicon.look_up(key.name, strings) {
            Some(entry) if entry.signal == Signal::StartTime => {
                candidate.started.get_or_insert(first.value);
            }
            Some(entry) if entry.signal.is_cumulative() => {
                // One page may have several servers' metrics, in any order.
                candidate.server =
                    candidate.server.into_iter().chain([entry.dialect.server.name]).min();
                candidate.counters.insert((key.name, &key.labels), (first.value, last.value));
            }
            None if is_ordinary_counter(strings.get(key.name), strings) => {
                candidate.counters.insert((key.name, &key.labels), (first.value, last.value));
            }
            _ => {}
        }
    }
    found.into_values().collect()
}

fn words(stem: &str) -> impl Iterator<Item = &str> {
    stem.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty())
}

/// Says whether the names themselves make a sequence: numbered, or before and after.
fn put_in_order(files: &mut [Candidate]) -> bool {
    let has = |file: &Candidate, list: &[&str]| words(&file.stem).any(|word| list.contains(&word));
    let is_numbered = files.iter().all(|file| words(&file.stem).eq(words(&files[0].stem)));
    let is_pair = matches!(files, [a, b] if [(&*a, &*b), (&*b, &*a)]
        .iter().any(|(early, late)| has(early, EARLY_WORDS) && has(late, LATE_WORDS)));
    if files.iter().all(|file| file.time_source <= TimeSource::FileName) {
        files.sort_by_key(|file| file.first);
    } else if is_numbered {
        files.sort_by_cached_key(|file| (file.stem.len(), file.stem.clone()));
    } else if is_pair {
        files.sort_by_key(|file| has(file, LATE_WORDS));
    } else {
        let mut times: Vec<Nanos> = files.iter().map(|file| file.first).collect();
        times.sort_unstable();
        if times.windows(2).all(|pair| pair[1] - pair[0] >= MIN_REAL_INTERVAL) {
            files.sort_by_key(|file| file.first);
        }
    }
    is_pair || (is_numbered && !files.iter().any(|file| names_a_pod(file)))
}

/// `pod-a`, `10.0.3.7`, a server's own name with a number, or a Kubernetes pod's two hashes.
fn names_a_pod(file: &Candidate) -> bool {
    let parts: Vec<&str> = file.stem.split('-').collect();
    let has_hashes = matches!(parts[..], [_, .., set, pod] if pod.len() == 5
        && (8..=10).contains(&set.len()) && set.contains(|c: char| c.is_ascii_digit()));
    let is_address =
        file.stem.split(['_', ':']).any(|part| part.parse::<std::net::Ipv4Addr>().is_ok());
    let is_pod_word = |word: &str| {
        POD_WORDS.contains(&word) || file.server.is_some_and(|name| name.eq_ignore_ascii_case(word))
    };
    has_hashes || is_address || words(&file.stem).any(is_pod_word)
}

fn are_different_pods(files: &[Candidate], is_sequence: bool) -> bool {
    let differ = |earlier: &Candidate, later: &Candidate| {
        let have_real_times = earlier.time_source.max(later.time_source) <= TimeSource::FileName;
        // A process that was running already at the earlier scrape is no restart of that one.
        let ran_side_by_side = earlier.started.zip(later.started).is_some_and(|(a, b)| {
            b < a - 1.0 || (b > a + 1.0 && !is_sequence && b < (earlier.last / SECOND) as f64)
        });
        let shared = || {
            (earlier.counters.iter())
                .filter_map(|(key, before)| Some((before.1, later.counters.get(key)?.0)))
        };
        let is_unrelated = shared().next().is_none() || shared().any(|(old, new)| new < old);
        (have_real_times && later.first <= earlier.last)
            || ran_side_by_side
            || (!is_sequence && is_unrelated)
    };
    let is_one_process =
        |file: &Candidate| file.started.is_some() && file.started == files[0].started;
    let are_named_pods = !is_sequence && files.iter().all(names_a_pod);
    (are_named_pods && !files.iter().all(is_one_process))
        || files.windows(2).any(|pair| differ(&pair[0], &pair[1]))
}

fn are_timed(files: &[Candidate]) -> bool {
    files.windows(2).all(|pair| match pair[0].time_source.max(pair[1].time_source) {
        TimeSource::Samples | TimeSource::FileName => true,
        TimeSource::FileModified => pair[1].first - pair[0].last >= MIN_REAL_INTERVAL,
        TimeSource::Unknown => false,
    })
}

/// What lines the files up one after another, for when their own times do not.
fn shifts(files: &[Candidate]) -> Vec<(Sym, Nanos)> {
    let mut next = files[0].first;
    let shift = |file: &Candidate| {
        let shift = next.saturating_sub(file.first);
        next = file.last.saturating_add(shift).saturating_add(SECOND);
        (file.target, shift)
    };
    files.iter().map(shift).collect()
}
