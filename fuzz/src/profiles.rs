//! A profile, from its reader to its text and its page.

use tailsight_report::text::Page;
use tailsight_report::{Report, html};

pub(crate) fn run(bytes: &[u8]) -> bool {
    let Ok(recording) = crate::files::load(bytes) else { return false };
    let report = tailsight_causes::profile(&recording.profiles, None);
    for device in &report.devices {
        let parts: f64 = device.parts.iter().map(|it| it.ms).sum();
        assert!(device.parts.iter().all(|it| it.ms >= 0.0), "{device:?}");
        assert!((parts - device.total_ms).abs() <= 1e-3 + 1e-9 * parts, "{device:?}");
    }
    report.write_text(&mut Page::new(80));
    let invocation = html::Invocation { command: String::new(), arguments: String::new() };
    assert!(!html::profile_page(&report, &invocation).contains("<script"));
    !recording.profiles.is_empty()
}
