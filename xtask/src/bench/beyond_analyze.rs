//! What a page and the search of `whatif` cost, beside `analyze` on the same file.

use std::process::Command;

use anyhow::{Result, ensure};

use super::{Bench, held_to, in_turn, measure};
use crate::generate::{Format, Shape};

const MAX_PAGE_RATIO: f64 = 1.3;
const MAX_SEARCH_RATIO: f64 = 4.0;

/// Says whether the targets are met.
pub(super) fn page_and_search(bench: &Bench) -> Result<bool> {
    println!("| spans | analyze | with --html | ratio | whatif | ratio |");
    println!("| --: | --: | --: | --: | --: | --: |");
    let page = tempfile::Builder::new().suffix(".html").tempfile_in(&bench.folder)?;
    let (page, mut is_met) = (page.path().to_string_lossy(), true);
    for (spans, runs) in [(bench.spans, bench.runs), (10 * bench.spans, bench.runs.min(3))] {
        let input = bench.input(Format::OtlpJson, Shape::Ordinary, spans)?;
        let with_page = || Ok(bench.report(&input, &["--html", &page])?.0);
        let search = || {
            let mut whatif = Command::new(&bench.binary);
            whatif.arg("whatif").arg(input.path()).arg("--json");
            let (cost, report) = measure(&mut whatif, "/input/spans", spans)?;
            ensure!(report["predictions"][0].is_object(), "whatif found no change");
            Ok(cost)
        };
        let [plain, page, search] =
            in_turn(runs, [&|| bench.analyze(&input), &with_page, &search])?.map(|it| it.seconds);
        println!(
            "| {spans} | {plain:.2} s | {page:.2} s | {} | {search:.2} s | {} |",
            held_to(page / plain, MAX_PAGE_RATIO, 2, &mut is_met),
            held_to(search / plain, MAX_SEARCH_RATIO, 2, &mut is_met),
        );
    }
    Ok(is_met)
}
