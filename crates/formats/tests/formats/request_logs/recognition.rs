//! Folders are read whole, so other files must be passed over.

use super::*;

#[test]
fn other_files_are_not_claimed() {
    for file in [
        "timestamp,input_tokens,output_tokens\n2026-03-14 10:00:00,5,6\n",
        "timestamp,p50_ms,p99_ms,queue_ms\n1777000000,5,9,1\n",
        "# Logs\n\nAn example:\n\n```\nrequest_id,total_ms\na,5\n```\n",
        "# Results\n\n| endpoint | latency_ms |\n|---|---|\n| /a | 5 |\n",
        "{\n  \"name\": \"run\",\n  \"duration_s\": 30\n}\n",
        "{\"created_at\":\"2026-03-14T10:00:00Z\",\"done\":false}\n\
         {\"created_at\":\"2026-03-14T10:00:01Z\",\"done\":true,\"total_duration\":412414171}\n",
    ] {
        check_refused(file, "not in a format");
    }
}

#[test]
fn a_log_without_times_is_told_what_is_expected() {
    check_refused("request_id,timestamp,status\na,1777000000,200\n", "such as `latency_ms`");
    check_refused("{\"request_id\":\"a\"}\n{\"request_id\":\"b\"}\n", "such as `latency_ms`");
    check_refused("request_id,total_ms\n", "no rows");
}

#[test]
fn one_column_is_enough() {
    check("latency_ms\n5\n6\n", &["request 5", "request 6"]);
}
