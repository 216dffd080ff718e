//! Public profiles of real GPUs, against the figures that their SOURCES.md gives.

use serde_json::Value;

use crate::support::*;

fn profile(file: &str) -> Value {
    tailsight(&["profile", &shared(&format!("public/profiles/{file}.gz")), "--json"]).json()
}

#[test]
#[ignore = "needs ../shared"]
fn every_device_has_its_events_and_its_busy_and_whole_time() {
    // Events, then total, busy and exposed copies in milliseconds.
    for (file, events, total, busy, copies) in [
        ("vllm-decode-graph-rocm", 434, 10.7432, 10.7177, Some(0.0432)),
        ("sglang-decode-mi300", 558, 473.7499, 9.7729, Some(0.0132)),
        ("sglang-prefill-mi300", 534, 987.2889, 492.8069, Some(0.0380)),
        ("bert-small-h100", 61, 3.9078, 0.3094, Some(0.0022)),
        ("bert-small-mi300", 61, 3.4960, 0.3907, Some(0.0024)),
        // TraceLens gives 31.9 of 34.9, since it drops the 509 kernels whose launch is not recorded.
        // They ran all the same.
        ("qwen-0.5b-h100", 1707, 49.6528, 45.6473, None),
        ("timesformer-h100", 534, 159.9924, 158.4332, Some(3.4641)),
        ("gpu-only-mi210", 562, 5.9795, 5.3434, Some(0.0)),
        ("torch-compile-mi300", 12, 12.5490, 12.5490, Some(0.0)),
        ("vllm-prefill-b200", 929, 84.4872, 11.5965, None),
        ("alexnet-a100", 98, 12920.2440, 66.1410, None),
        ("event-sync-a100", 6, 19.5060, 0.3720, None),
        // Holistic Trace Analysis has 4,876 events, since it drops the last step. The list of
        // sources has 472.4625 ms busy, from floats, which round these times to a quarter of a
        // microsecond. Added up as decimals, they come to 472.454441.
        ("resnet-ddp-v100", 6095, 480.0292, 472.4544, None),
        ("legacy-2021-resnet50", 9096, 996.4770, 603.5580, None),
    ] {
        let device = &profile(&format!("kineto/{file}.json"))["devices"][0];
        assert_eq!(device["events"], events, "{file}");
        assert_close(&device["total_ms"], total, 0.003);
        assert_close(&device["busy_ms"], busy, 0.003);
        copies.inspect(|&it| assert_close(&device["exposed_copy_ms"], it, 0.003));
        assert_close(
            &device["total_ms"],
            ["busy_ms", "idle_ms", "unobserved_ms"].iter().map(|it| number(&device[it])).sum(),
            1e-4,
        );
    }
    // Holistic Trace Analysis rounds each event inward to whole microseconds, which makes it idler.
    let mtia = &profile("kineto/mtia-idle.json")["devices"][0];
    // It also leaves out two copies from before the step, and so starts 7.489 ms later.
    assert_close(&mtia["total_ms"], 13_328.347 + 7.489, 0.003);
    assert_close(&mtia["compute_ms"], 7305.596, 3.453 * 2.0);
    assert_close(&mtia["busy_ms"], 7305.596 + 373.924, 25.814 * 2.0);
    assert_eq!(profile("kineto/cpu-only.json")["devices"][0]["name"], "CPU");
}

#[test]
#[ignore = "needs ../shared"]
fn each_process_of_an_nsight_export_has_its_device() {
    for (file, expected) in [
        ("h100_2gpu_1s", &[[962.890, 969.448], [962.811, 969.259]][..]),
        ("mfu_2gpu_before", &[[273.818, 299.849], [267.276, 298.662]]),
        ("nvfuser-2024", &[[0.396, 508.277]]),
    ] {
        let report = profile(&format!("nsys/{file}.sqlite"));
        assert_eq!(items(&report["devices"]).len(), expected.len());
        for (device, [busy, total]) in items(&report["devices"]).iter().zip(expected) {
            assert_close(&device["busy_ms"], *busy, 0.003);
            assert_close(&device["total_ms"], *total, 0.003);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn only_a_device_that_waits_for_its_host_is_host_bound() {
    for file in ["bert-small-h100", "bert-small-mi300"] {
        assert_eq!(causes(&profile(&format!("kineto/{file}.json"))["findings"]), ["host_bound"]);
    }
    for file in [
        "timesformer-h100",
        "vllm-decode-graph-rocm",
        "sglang-decode-mi300",
        "sglang-prefill-mi300",
    ] {
        let report = profile(&format!("kineto/{file}.json"));
        let device = &report["devices"][0];
        assert_eq!(causes(&report["findings"]), [""; 0], "{file}");
        assert!(number(&device["idle_ms"]) < 0.02 * number(&device["total_ms"]), "{file}");
    }
}
