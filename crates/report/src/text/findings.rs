//! Findings as text, with what was ruled out and what could not be checked.

use super::page::Page;
use crate::number::{counted, duration, figure, list};
use crate::{CauseId, Finding, Group, Need, NextCheck, NotChecked, RuledOut, Scope, Strength};

const MAX_FINDINGS: usize = 3;

pub(super) fn write(page: &mut Page, findings: &[Finding]) {
    let limit = if page.shows_all { usize::MAX } else { MAX_FINDINGS };
    for (nth, finding) in findings.iter().take(limit).enumerate() {
        page.labelled(
            if nth == 0 { "Why" } else { "Also" },
            &format!("{} {}: {}", finding.cause, size(finding), finding.summary()),
        );
        if let Some(worst) = finding.culprits.first().filter(|_| nth == 0 || page.has_room()) {
            let length = worst
                .input_length
                .map(|tokens| format!(" ({} input tokens)", figure(tokens)))
                .unwrap_or_default();
            let held = format!(
                "ran for {} while {} waited",
                duration(worst.held_ms),
                counted(worst.victims, "request")
            );
            page.labelled("", &format!("The worst, {}{length}, {held}.", worst.request));
        }
        if nth == 0 || page.shows_all {
            page.labelled("Fix", &finding.remedy());
            if let Some(command) = finding.whatif() {
                page.command("Try", &command);
            }
            match finding.next_check() {
                Some(NextCheck::Command(command)) => page.command("Next", &command),
                Some(NextCheck::Task(task)) => {
                    page.labelled("Next", &format!("{}{}.", task[..1].to_uppercase(), &task[1..]))
                }
                None => {}
            }
        }
    }
}

/// `(261 ms, direct evidence)`.
pub(crate) fn size(finding: &Finding) -> String {
    let scope = match finding.scope {
        Scope::Tail => "",
        Scope::Typical => " of a typical request",
        Scope::Mean => " a request",
    };
    let strength = match finding.strength {
        _ if finding.cause == CauseId::Unexplained => String::new(),
        Strength::Hypothesis => ", a hypothesis".to_owned(),
        Strength::Located => ", mechanism not seen".to_owned(),
        strength => format!(", {} evidence", strength.name()),
    };
    format!("({}{scope}{strength})", duration(finding.explains_ms))
}

pub(super) fn write_the_rest(page: &mut Page, ruled_out: &[RuledOut], not_checked: &[NotChecked]) {
    let shows_all = page.shows_all;
    let ruled_out: Vec<String> = ruled_out
        .iter()
        .map(|entry| {
            if shows_all {
                format!("{} ({})", entry.cause, entry.reason)
            } else {
                entry.cause.to_string()
            }
        })
        .collect();
    if !ruled_out.is_empty() {
        page.labelled("Not", &format!("Ruled out: {}.", ruled_out.join(", ")));
    }
    let mut by_need: Vec<(Need, Vec<String>)> = Vec::new();
    for entry in not_checked {
        match by_need.iter_mut().find(|(needs, _)| *needs == entry.needs) {
            Some((_, causes)) => causes.push(entry.cause.to_string()),
            None => by_need.push((entry.needs, vec![entry.cause.to_string()])),
        }
    }
    let needs: Vec<String> = by_need
        .iter()
        .map(|(needs, causes)| format!("{}, for lack of {needs}", list(causes)))
        .collect();
    if !needs.is_empty() {
        page.labelled(
            if ruled_out.is_empty() { "Not" } else { "" },
            &format!("Not checked: {}.", needs.join("; ")),
        );
    }
}

pub(super) fn write_when(page: &mut Page, group: &Group) {
    let mut sentences = Vec::from_iter(group.recurrence.iter().map(|it| {
        let every = it
            .every_requests
            .map(|requests| counted(requests, "request"))
            .or(it.every_ms.map(duration));
        format!(
            "The slow requests come about every {} ({} times).",
            every.unwrap_or_default(),
            it.times
        )
    }));
    let mut episodes = Vec::from_iter(&group.episodes);
    // The episodes of the first finding's stage are that finding over again.
    if !page.has_room() && (episodes.len() > 1 || !sentences.is_empty()) {
        let top = group.findings.first().map(|it| &it.stage);
        episodes
            .retain(|it| sentences.is_empty() || it.stage.as_ref() != top || it.kind != "passing");
        episodes.sort_by_key(|it| std::cmp::Reverse(it.requests));
        episodes.truncate(1);
    }
    for episode in episodes {
        let date = episode.began_at.as_ref().map(|time| format!(" ({time})")).unwrap_or_default();
        let when = match episode.kind.as_str() {
            "warm_up" => format!("For the first {}", duration(episode.to_ms)),
            "ongoing" => format!("From {} in{date} to the end", duration(episode.from_ms)),
            _ => format!(
                "From {} in{date}, for {}",
                duration(episode.from_ms),
                duration(episode.to_ms - episode.from_ms)
            ),
        };
        let medians = format!(
            "p50 was {} against {} otherwise",
            duration(episode.p50_ms),
            duration(episode.usual_p50_ms)
        );
        let stage = episode
            .stage
            .as_ref()
            .map(|it| format!(", most of the rise in {it}"))
            .unwrap_or_default();
        sentences.push(format!("{when}, {medians}{stage}."));
    }
    for (nth, sentence) in sentences.iter().enumerate() {
        page.labelled(if nth == 0 { "When" } else { "" }, sentence);
    }
}
