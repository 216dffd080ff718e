//! `profile` on profiles whose right answer can be worked out, and profiles beside traces.

use serde_json::Value;

use crate::support::kineto::Kineto;
use crate::support::scrapes::run_on;
use crate::support::spans::{Span, otlp, span};
use crate::support::*;

/// Forty decode steps of ten 500 us kernels. `fault` runs in the middle of every tenth.
fn decoding(fault: impl Fn(&mut Kineto)) -> Kineto {
    let mut profile = Kineto::default();
    for nth in 0..40 {
        profile.step("execute_context_0(0)_generation_8(8)", |it| {
            for layer in 0..10 {
                it.launch("aten::mm", "void gemm<float>(int)", 500.0);
                if layer == 0 && nth % 10 == 5 {
                    fault(it);
                }
            }
            it.synchronize("aten::copy_");
        });
    }
    profile
}

fn report(profile: &Kineto) -> Value {
    piped(&["profile", "-", "--json"], profile.json(0).as_bytes()).json()
}

fn sum(parts: &Value) -> f64 {
    items(parts).iter().map(|it| number(&it["ms"])).sum()
}

#[test]
fn a_busy_device_has_no_finding_and_its_parts_sum() {
    let report = report(&decoding(|_| {}));
    let (device, kind) = (&report["devices"][0], &report["steps"][0]);
    assert_eq!((causes(&report["findings"]), &kind["slow"]), (vec![], &Value::Null));
    assert_eq!((kind["name"].as_str(), kind["count"].as_u64()), (Some("decode"), Some(40)));
    assert_close(&device["busy_ms"], 200.0, 1e-6);
    assert_close(&device["total_ms"], sum(&device["parts"]), 1e-6);
    assert_close(&kind["mean_ms"], sum(&kind["parts"]), 1e-4);
    assert!(!report.to_string().contains("neverShown"));
}

#[test]
fn each_cause_of_a_slow_step_is_named_with_its_place_and_its_cost() {
    type Plant = fn(&mut Kineto);
    let faults: [(&str, &str, Plant); 6] = [
        ("host_bound", "grammar.py(9): mask", |it| {
            it.spend("python_function", "grammar.py(9): mask", 20_500.0)
        }),
        ("compilation", "_compile.compile_inner", |it| {
            it.step("_compile.compile_inner (dynamo_timed)", |it| {
                it.spend("cpu_op", "aten::empty", 20_500.0)
            });
        }),
        ("memory_pressure", "cudaFree", |it| it.spend("cuda_runtime", "cudaFree", 20_500.0)),
        ("memory_copy", "Memcpy HtoD", |it| {
            it.launch("aten::to", "Memcpy HtoD (Pageable -> Device)", 20_000.0)
        }),
        ("communication", "AllReduce", |it| {
            it.launch("c10d::allreduce_", "ncclDevKernel_AllReduce", 20_000.0)
        }),
        ("slow_operator", "aten::sort", |it| it.launch("aten::sort", "radix", 20_000.0)),
    ];
    for (cause, place, fault) in faults {
        let report = report(&decoding(fault));
        let finding = &report["findings"][0];
        assert_eq!(causes(&report["findings"]), [cause]);
        assert_contains(finding["summary"].as_str().unwrap(), "4 of the 40 decode steps");
        assert_contains(finding["summary"].as_str().unwrap(), place);
        assert_close(&finding["explains_ms"], 20.0, 0.3);
        check_schema::<tailsight_report::Profile>("profile", &report);
    }
}

#[test]
fn idle_time_after_a_wait_is_the_waits_and_otherwise_the_hosts() {
    let layers = |kernel: f64, waits: bool| {
        let mut profile = Kineto::default();
        for _ in 0..200 {
            profile.launch("aten::mm", "gemm", kernel);
            waits.then(|| profile.synchronize("aten::item"));
            profile.now += 300.0;
        }
        report(&profile)
    };
    assert_eq!(causes(&layers(500.0, false)["findings"]), [""; 0]);
    assert_eq!(causes(&layers(5.0, false)["findings"]), ["host_bound"]);
    assert_eq!(causes(&layers(5.0, true)["findings"]), ["host_bound"]);
    let waiting = layers(500.0, true);
    assert_eq!(causes(&waiting["findings"]), ["device_sync"]);
    assert_contains(waiting["findings"][0]["summary"].as_str().unwrap(), "aten::item");
}

#[test]
fn a_server_without_requests_and_a_larger_step_lose_nothing() {
    let mut profile = Kineto::default();
    for nth in 0..30 {
        let tokens = if nth % 10 == 3 { 4000 + 900 * nth } else { 100 };
        profile.step(&format!("step[EXTEND bs=1 toks={tokens}]"), |it| {
            it.launch("aten::mm", "gemm", 30.0 * f64::from(tokens));
            it.synchronize("aten::copy_");
        });
        profile.now += 80_000.0;
    }
    let report = report(&profile);
    assert_eq!((causes(&report["findings"]), &report["steps"][0]["slow"]), (vec![], &Value::Null));
}

#[test]
fn the_rank_that_the_others_wait_for_is_named() {
    let rank = |rank: u32| {
        let (mut profile, own) = (Kineto::default(), if rank == 2 { 4000.0 } else { 1000.0 });
        for nth in 0..20 {
            profile.step(&format!("ProfilerStep#{nth}"), |it| {
                it.launch("aten::mm", "gemm", own);
                it.launch("c10d::allreduce_", "ncclDevKernel_AllReduce", 4100.0 - own);
                it.synchronize("aten::item");
            });
        }
        (format!("{rank}.json"), profile.json(rank))
    };
    let report = run_on("profile", &[0, 1, 2].map(rank), &["--json"]).json();
    assert_eq!(causes(&report["findings"]), ["communication"; 2]);
    assert_contains(
        report["findings"][0]["summary"].as_str().unwrap(),
        "waited 60 ms in collectives for rank 2 GPU 0",
    );
}

#[test]
fn a_damaged_event_or_a_cut_loses_only_itself() {
    let whole = decoding(|_| {}).json(0);
    let damaged = whole.replacen("\"dur\":500.0", "\"dur\":,", 1);
    let report = piped(&["profile", "-", "--json"], damaged.as_bytes()).json();
    assert_eq!(report["devices"][0]["events"], 399);
    assert_contains(&report["problems"].to_string(), "line 5");
    let cut = piped(&["profile", "-"], &whole.as_bytes()[..whole.len() / 2]);
    assert_contains(&cut.stderr, "Copy it again");
    assert_contains(&cut.text(), "decode");
    assert_contains(&piped(&["analyze", "-"], whole.as_bytes()).error(), "tailsight profile");
    assert_contains(
        &piped(&["profile", "-", "--step", "x"], whole.as_bytes()).error(),
        "no range of that name",
    );
}

#[test]
fn the_page_draws_a_slow_step_and_keeps_names_as_text() {
    let profile = decoding(|it| it.launch("aten::sort", SCRIPT, 20_000.0)).json(0);
    let folder = Folder::with(&[("p.json", profile.as_bytes())]);
    tailsight(&["profile", &folder.path("p.json"), "--html", &folder.path("p.html")]).text();
    let page = std::fs::read_to_string(folder.path("p.html")).unwrap();
    assert_contains(&page, "The slowest decode step beside a typical one");
    assert!(!page.contains("<script") && !page.contains("neverShown"));
}

#[test]
fn two_profiles_are_compared_by_step() {
    let [quick, slow] =
        [decoding(|_| {}), decoding(|it| it.launch("aten::sort", "radix", 80_000.0))];
    let mut steady = Kineto::default();
    for _ in 0..20 {
        steady.step("execute_context_0(0)_generation_8(8)", |it| {
            it.launch("aten::mm", "gemm", 7000.0);
            it.synchronize("aten::copy_");
        });
    }
    let diff = |before: &Kineto, after: &Kineto, flags: &[&str]| {
        let folder =
            Folder::with(&[("a", before.json(0).as_bytes()), ("b", after.json(0).as_bytes())]);
        tailsight(&[&["diff", &folder.path("a"), &folder.path("b"), "--json"], flags].concat())
    };
    assert_eq!(diff(&quick, &quick, &[]).json()["groups"][0]["verdict"], "unchanged");
    assert_eq!(diff(&steady, &quick, &[]).json()["groups"][0]["verdict"], "improved");
    assert_eq!(diff(&quick, &steady, &["--fail-on", "regressed"]).code, Some(1));
    let report = diff(&quick, &slow, &[]).json();
    assert_eq!(report["groups"][0]["verdict"], "regressed");
    assert_eq!(report["groups"][0]["change"]["kernels"][0]["name"], "radix");
    check_schema::<tailsight_report::ProfileDiff>("diff-profiles", &report);
}

/// The traces and the CPU profile of 400 requests. `rare` is the model in one of fifty.
fn service(marks_steps: bool, rare: impl Fn(&mut Kineto)) -> [(&'static str, String); 2] {
    let (mut profile, mut spans) = (Kineto::default(), Vec::new());
    for nth in 0..400u32 {
        profile.now += 30_000.0 + f64::from(nth * 7919 % 40_000);
        let from = profile.now;
        let model = |it: &mut Kineto| match nth % 50 {
            17 => rare(it),
            _ => usual(it, 1.0 + f64::from(nth % 7) / 50.0),
        };
        if marks_steps {
            profile.step("infer", model)
        } else {
            model(&mut profile)
        }
        let [from, to] = [from, profile.now].map(|it| it / 1000.0);
        let own = [
            span(1, 0, "POST /score", from - 1.0, to + 1.0),
            span(2, 1, "forward", from - 0.1, to + 0.1),
        ];
        spans.extend(own.map(|it| Span { trace: u64::from(nth) + 1, ..it }));
    }
    [("traces.json", otlp(&spans)), ("profile.json", profile.json(0))]
}

fn usual(profile: &mut Kineto, factor: f64) {
    profile.compute("aten::linear", 100, factor * 3000.0);
    profile.compute("aten::softmax", 100, factor * 2000.0);
}

fn with_svd(profile: &mut Kineto) {
    usual(profile, 1.0);
    profile.compute("aten::linalg_svd", 100, 20_000.0);
}

#[test]
fn the_slow_requests_lead_to_their_operator_on_any_clock() {
    for (marks_steps, has_clock) in [(true, true), (false, true), (true, false)] {
        let mut files = service(marks_steps, with_svd);
        if !has_clock {
            files[1].1 = files[1].1.replace("baseTimeNanoseconds", "other");
        }
        let group = &run_on("analyze", &files, &["--json"]).json()["groups"][0];
        assert_eq!(findings(group), ["slow_operator in forward"], "{marks_steps} {has_clock}");
        assert_contains(
            group["findings"][0]["summary"].as_str().unwrap(),
            "20 ms in aten::linalg_svd",
        );
        let explained = run_on("explain", &files, &["--json"]).json();
        assert_eq!(explained["inside"]["steps"]["operators"][0]["name"], "aten::linalg_svd");
    }
}

#[test]
fn no_operator_is_blamed_for_a_slow_machine_a_larger_input_or_another_run() {
    let first = |files: &[(&str, String)]| {
        run_on("analyze", files, &["--json"]).json()["groups"][0]["findings"][0].clone()
    };
    assert_eq!(first(&service(true, |it| usual(it, 5.0)))["cause"], "unexplained");
    let larger = service(true, |it| {
        it.compute("aten::linear", 500, 15_000.0);
        it.compute("aten::softmax", 500, 10_000.0);
    });
    assert_eq!(first(&larger)["cause"], "long_input");
    let [traces, _] = service(true, with_svd);
    let unrelated = (
        "profile.json",
        decoding(|it| it.launch("aten::sort", "radix", 20_000.0)).json(0).replace("baseTime", "x"),
    );
    assert_eq!(first(&[traces.clone(), unrelated])["cause"], "unexplained");
    assert_contains(first(&[traces])["next_check"].as_str().unwrap(), "torch.profiler");
}

/// A hundred steps on a CPU. `rare` follows the usual work in four, and a few others are disturbed.
fn on_a_cpu(rare: impl Fn(&mut Kineto, usize)) -> Value {
    let mut profile = Kineto::default();
    for nth in 0..100 {
        profile.step(&format!("ProfilerStep#{nth}"), |it| {
            usual(it, if nth % 7 == 0 { 1.7 } else { 1.0 });
            (nth % 25 == 3).then(|| rare(it, nth / 25));
        });
    }
    report(&profile)["findings"].clone()
}

#[test]
fn a_rare_path_is_one_finding_whichever_of_its_operators_is_longest() {
    let findings = on_a_cpu(|it, nth| {
        (0..5).for_each(|op| {
            it.compute(&format!("aten::op{op}"), 100, if op == nth { 8000.0 } else { 3000.0 })
        })
    });
    assert_eq!(causes(&findings), ["slow_operator"]);
    assert_contains(
        findings[0]["summary"].as_str().unwrap(),
        "4 of the 100 ProfilerStep steps spent 20 ms in 5 operators",
    );
}

#[test]
fn work_between_the_operators_is_named_beside_a_busy_machines_noise() {
    let findings = on_a_cpu(|it, _| it.spend("user_annotation", "enumerate(DataLoader)", 30_000.0));
    assert_eq!(causes(&findings), ["host_bound"]);
    assert_contains(
        findings[0]["summary"].as_str().unwrap(),
        "30 ms in enumerate(DataLoader), outside any operator",
    );
    assert_eq!(causes(&on_a_cpu(|it, _| it.now += 30_000.0)), ["untraced"]);
}
