//! Profiles as text: where a device's time went, and how its slow steps differ.

use super::input::file_name;
use super::page::{BOLD, CULPRIT, PLAIN, Page};
use super::table::Table;
use crate::html::markup::shortened;
use crate::number::{change, count, counted, duration, figure, list, percent};
use crate::{ContrastRow, Device, Inside, Profile, ProfileDiff, Report, StepContrast, StepKind};

const MAX_FINDINGS: usize = 3;
const MAX_ROWS: usize = 4;
const MAX_NAME_CHARS: usize = 90;
/// A row with less of the whole, or of the difference, is left out.
const MINOR_SHARE: f64 = 0.02;

impl Report for Profile {
    fn write_text(&self, page: &mut Page) {
        // Ranks are much alike, so the first screen shows the one with the first finding.
        let leading =
            self.findings.first().map(|it| &it.device).or(self.devices.first().map(|it| &it.name));
        for device in self.devices.iter().filter(|it| Some(&it.name) == leading) {
            self.write_device(page, device);
        }
        for device in self.devices.iter().filter(|it| Some(&it.name) != leading) {
            if page.has_room() {
                self.write_device(page, device);
            }
        }
        self.write_devices(page);
        page.gap();
        for (nth, caveat) in self.caveats.iter().enumerate() {
            page.labelled(if nth == 0 { "Note" } else { "" }, caveat);
        }
        let mut files = Vec::from_iter(self.devices.iter().map(|it| &it.file));
        files.dedup();
        let from = match files[..] {
            [only] => file_name(only).to_owned(),
            _ => counted(files.len() as u64, "file"),
        };
        page.labelled("Read", &format!("{} from {from}.", counted(self.events, "event")));
    }
}

impl Profile {
    fn write_device(&self, page: &mut Page, device: &Device) {
        let kinds = || self.steps.iter().filter(|it| it.device == device.name);
        let model = device.model.as_ref().map(|it| format!("{it}, ")).unwrap_or_default();
        let steps = Some(kinds().map(|it| it.count).sum()).filter(|&it| it > 0);
        let steps = steps.map(|it| format!(", {}", counted(it, "step"))).unwrap_or_default();
        page.gap();
        page.title(&device.name, &format!("{model}{}{steps}", duration(device.total_ms)));
        page.gap();
        page.paragraph(BOLD, &verdict(device));
        page.gap();
        let findings = self.findings.iter().filter(|it| it.device == device.name);
        for (nth, it) in
            findings.take(if page.has_room() { usize::MAX } else { MAX_FINDINGS }).enumerate()
        {
            page.labelled(
                if nth == 0 { "Why" } else { "Also" },
                &format!("{}: {}", it.cause, it.summary),
            );
            let whole = match it.step {
                Some(_) => format!("such a step's {}", duration(it.of_ms)),
                None => format!("the {} that it was in use", duration(it.of_ms)),
            };
            let gain = format!(
                "It would buy at most {} of {whole} ({}).",
                duration(it.explains_ms),
                percent(it.explains_ms / it.of_ms)
            );
            page.labelled("Fix", &format!("{} {gain}", it.remedy));
        }
        let own = || self.findings.iter().filter(|it| it.device == device.name);
        let mut others = self.findings.iter().filter(|it| own().all(|own| own.remedy != it.remedy));
        if let Some(it) = others.next().filter(|_| !page.has_room()) {
            let place =
                if it.step.is_some() { format!("On {}, ", it.device) } else { String::new() };
            page.labelled(
                "Also",
                &format!("{}: {place}{}", it.cause, it.summary.replacen("One of", "one of", 1)),
            );
        }
        if own().next().is_none() && kinds().any(|it| it.slow.is_some()) {
            page.labelled(
                "Why",
                "No one cause stands out in the slow steps. A busy machine looks like this.",
            );
        }
        page.gap();
        let mut table = Table::new(&["ms", "share", "the whole profile"]);
        for part in &device.parts {
            if page.has_room() || part.ms >= MINOR_SHARE * device.total_ms {
                let cells = vec![figure(part.ms), percent(part.ms / device.total_ms)];
                table.row(PLAIN, cells, part.activity.words());
            }
        }
        table.write(page);
        page.gap();
        let mut table = Table::new(&["ms", "calls", "busy with"]);
        for it in device.top.iter().take(most_rows(page)) {
            let operator =
                it.operator.as_ref().map(|it| format!(", from {it}")).unwrap_or_default();
            let name = shortened(&it.name, MAX_NAME_CHARS / 2) + &operator;
            table.row(PLAIN, vec![figure(it.ms), count(it.calls as u64)], &name);
        }
        if !device.top.is_empty() {
            table.write(page);
        }
        write_kinds(page, &Vec::from_iter(kinds()));
    }

    fn write_devices(&self, page: &mut Page) {
        if self.devices.len() < 2 {
            return;
        }
        let mut table = Table::new(&[
            "compute",
            "communication",
            "idle",
            "waited",
            "kept waiting",
            "device (ms)",
        ]);
        for it in &self.devices {
            let rank = self.ranks.iter().find(|rank| rank.device == it.name);
            let waits = rank.into_iter().flat_map(|it| [it.waited_ms, it.kept_waiting_ms]);
            let times =
                [it.compute_ms, it.exposed_communication_ms, it.idle_ms].into_iter().chain(waits);
            table.row(PLAIN, times.map(figure).collect(), &it.name);
        }
        page.gap();
        table.write(page);
    }
}

fn verdict(device: &Device) -> String {
    let share = |ms: f64| percent(ms / device.total_ms.max(f64::MIN_POSITIVE));
    let mut clauses = vec![format!("busy for {} of the time", share(device.busy_ms))];
    clauses.push(format!("idle for {}", share(device.idle_ms)));
    if device.unobserved_ms >= MINOR_SHARE * device.total_ms {
        clauses.push(format!("unobserved for {}", share(device.unobserved_ms)));
    }
    format!("It was {}.", list(&clauses))
}

fn most_rows(page: &Page) -> usize {
    if page.has_room() { usize::MAX } else { MAX_ROWS }
}

fn write_kinds(page: &mut Page, kinds: &[&StepKind]) {
    if kinds.is_empty() {
        return;
    }
    let mut table = Table::new(&["count", "slow", "p50", "max", "busy", "step (times in ms)"]);
    for kind in kinds {
        let busy: f64 = kind.parts.iter().filter(|it| it.activity.is_busy()).map(|it| it.ms).sum();
        let slow = kind.slow.as_ref().map(|it| count(it.count)).unwrap_or_default();
        let cells = vec![
            count(kind.count),
            slow,
            figure(kind.p50_ms),
            figure(kind.max_ms),
            percent(busy / kind.mean_ms),
        ];
        table.row(PLAIN, cells, &kind.name);
    }
    page.gap();
    table.write(page);
    for (kind, slow) in kinds.iter().filter_map(|it| Some((it, it.slow.as_ref()?))) {
        page.gap();
        let [own, usual] = [slow.slow_ms, slow.typical_ms].map(duration);
        page.labelled(
            "Slow",
            &format!(
                "On average, a slow {} step took {own}, against {usual} for a typical one of like size.",
                kind.name
            ),
        );
        write_contrast(page, slow, ["slow", "typical"]);
    }
}

/// `sides` names the slow side, and the typical one.
fn write_contrast(page: &mut Page, contrast: &StepContrast, sides: [&str; 2]) {
    let whole: f64 = contrast.operators.iter().map(|it| (it.slow_ms - it.typical_ms).abs()).sum();
    let is_major = |it: &&ContrastRow| (it.slow_ms - it.typical_ms).abs() >= MINOR_SHARE * whole;
    for (rows, noun) in [
        (&contrast.parts, "activity"),
        (&contrast.operators, "operator"),
        (&contrast.kernels, "kernel"),
    ] {
        let rows = Vec::from_iter(rows.iter().filter(is_major).take(most_rows(page)));
        // Where only compute differs, the other two tables say it all.
        if rows.is_empty() || noun == "activity" && rows.iter().all(|it| it.name == "compute") {
            continue;
        }
        let mut table =
            Table::new(&["change", sides[0], sides[1], "calls", &format!("{noun} (times in ms)")]);
        for (nth, it) in rows.iter().enumerate() {
            let [own, usual] = [it.slow_calls, it.typical_calls]
                .map(|it| figure(it).trim_end_matches(".0").to_owned());
            let calls = if noun == "activity" || own == usual {
                String::new()
            } else {
                format!("{usual} to {own}")
            };
            let cells = vec![
                change(it.slow_ms - it.typical_ms),
                figure(it.slow_ms),
                figure(it.typical_ms),
                calls,
            ];
            table.row(
                if nth == 0 { CULPRIT } else { PLAIN },
                cells,
                &shortened(&it.name, MAX_NAME_CHARS),
            );
        }
        page.gap();
        table.write(page);
    }
}

pub(super) fn write_inside(page: &mut Page, inside: &Inside) {
    let Inside { stage, device, requests, steps } = inside;
    let covers =
        format!("The profile of {device} covers {stage} in {}.", counted(*requests, "request"));
    if steps.operators.is_empty() {
        return page.labelled(
            "Steps",
            &format!("{covers} No step in that time was slower than typical ones."),
        );
    }
    let [own, usual] = [steps.slow_ms, steps.typical_ms].map(duration);
    page.labelled(
        "Steps",
        &format!("{covers} The slow steps took {own} a request, against {usual} for typical ones."),
    );
    write_contrast(page, steps, ["slow", "typical"]);
    page.gap();
}

impl Report for ProfileDiff {
    fn write_text(&self, page: &mut Page) {
        for group in &self.groups {
            let [before, after] = group.steps.map(|it| counted(it, "step"));
            page.gap();
            page.title(&group.name, &format!("{before} before, {after} after"));
            page.gap();
            page.paragraph(BOLD, &group.summary);
            write_contrast(page, &group.change, ["after", "before"]);
        }
        page.gap();
        page.labelled(
            "Note",
            "One profile a side cannot show a machine's drift, which looks like a change.",
        );
        if !self.doubts.is_empty() {
            page.labelled("", &format!("No gate passes, since {}.", list(&self.doubts)));
        }
    }
}
