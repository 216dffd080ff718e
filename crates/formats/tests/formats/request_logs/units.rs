//! Where units come from, and what is refused for want of one.

use tailsight_model::Clock;

use super::*;

const EXPECTED: &[&str] = &["request 1500: queue 0+2, forward 2+1200"];

#[test]
fn units_come_from_names_cells_or_a_row_of_their_own() {
    for log in [
        "queue_us,forward [s],TotalMs\n2000,1.2,1500\n",
        "queue,forward,total\n2000µs,1.2 s,1s500ms\n",
        "queue,forward,total\n00:00:00.002,0:00:01.2,0 days 00:00:01.500000\n",
        "queue,forward,total\nms,(s),ms\n2,1.2,1500\n",
    ] {
        check(log, EXPECTED);
    }
}

#[test]
fn units_follow_from_the_other_columns() {
    check("start,end,queue,forward\n1777000000.0,1777000001.5,2,1200\n", EXPECTED);
    check("queue_ms,forward_ms,total\n2,1200,1.5\n", EXPECTED);
    check("start,end,latency\n1777000000000,1777000000040,0.04\n", &["request 40"]);
}

#[test]
fn bare_numbers_need_the_flag() {
    let log = "queue,my_model,batch_size,total\n2,1400,8,1500\n";
    check_refused(log, "--unit");
    let given = read_in(log, Some(Unit::Milliseconds)).unwrap();
    assert_eq!(requests(&given), ["request 1500: queue 0+2, my_model 2+1400"]);
    check_refused("id,start,end\n1,5.0,5.5\n", "--unit");
    check_refused("queue_time,total_ms\n2,1500\n", "--unit");
    check_refused("id,start,end\n1,1500000000000,1500020000000\n", "as in `start_ns`");
}

#[test]
fn the_flag_does_not_overrule_a_name() {
    let log = read_in("queue_ms,total\n2,1.5\n", Some(Unit::Seconds)).unwrap();
    assert_eq!(requests(&log), ["request 1500: queue 0+2"]);
}

#[test]
fn a_timestamp_that_cannot_be_placed_is_not_taken_for_wall_time() {
    let log = check_with_problems("ts,total_ms\n0.5,9\n", &["request 9"], &["--unit"]);
    assert_eq!(log.resource_of(0).clock, Clock::Absent);
    let log =
        check_with_problems("ts,total_ms\n3/4/2026 10:00,9\n", &["request 9"], &["month first"]);
    assert_eq!(log.resource_of(0).clock, Clock::Monotonic);
    let log = check("ts,total_ms\n14/3/2026 10:00,9\n", &["request 9"]);
    assert_eq!(log.spans.start[0], 1_773_482_400_000_000_000);
}

#[test]
fn separators_in_numbers_are_read_or_refused() {
    for log in [
        "queue_ms;forward_ms;total_ms\n2,0;1.200;1.500,0\n",
        "queue_ms;forward_ms;total_ms\n2;1\u{a0}200;1 500,00\n",
        "queue_ms,forward_ms,total_ms\n2.0,\"1,200\",\"1,500.0\"\n",
    ] {
        check(log, EXPECTED);
    }
    check_refused("queue_ms;total_ms\n2;1,500\n", "\"1,500\" is ambiguous");
    check_refused("queue_ms;total_ms\n2;1.500\n", "\"1.500\" is ambiguous");
}
