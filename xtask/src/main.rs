//! Jobs for Tailsight's developers, run as `cargo xtask JOB`. Each job has a file of its own.

mod bench;
mod bench_clickhouse;
#[cfg(target_os = "linux")]
mod bench_load;
mod bench_profile;
#[cfg(target_os = "linux")]
mod bench_proxy;
mod bench_serve;
mod generate;
#[cfg(target_os = "linux")]
mod healthy_proxy;
mod process;
mod scorecard;
mod validate;

use std::process::ExitCode;

use clap::Parser;

/// Jobs for Tailsight's developers
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Job {
    /// Write a seeded recording of an embedding service
    Generate(generate::Args),
    /// Check the speed and memory of `tailsight analyze`, `whatif` and `metrics`, and how they grow
    Bench(bench::Args),
    /// Check the time, memory and answer of `tailsight analyze` on a large ClickHouse table
    BenchClickhouse(bench_clickhouse::Args),
    /// Check the speed and memory of `tailsight profile` against Holistic Trace Analysis
    BenchProfile(bench_profile::Args),
    /// Feed `tailsight serve` 200,000 spans a second, and check its memory and its answers meanwhile
    BenchServe(bench_serve::Args),
    /// Check the speed of `tailsight load` against AIPerf and wrk, and its send lag
    #[cfg(target_os = "linux")]
    BenchLoad(bench_load::Args),
    /// Check the speed of `tailsight proxy` against nginx, the delay that it adds, and its memory
    #[cfg(target_os = "linux")]
    BenchProxy(bench_proxy::Args),
    /// Check that `tailsight proxy` names no cause in ten healthy minutes of a real llama.cpp
    #[cfg(target_os = "linux")]
    HealthyProxy(healthy_proxy::Args),
    /// Count how often `tailsight analyze` names the faults of real and simulated services
    Scorecard(scorecard::Args),
    /// Change real servers as `tailsight whatif` was asked, and compare its predictions
    Validate(validate::Args),
    /// Compare what `tailsight tune` finds on real servers with a full grid and a random search
    ValidateTune(validate::Args),
}

fn main() -> anyhow::Result<ExitCode> {
    match Job::parse() {
        Job::Generate(args) => generate::run(&args).map(|_| ExitCode::SUCCESS),
        Job::Bench(args) => bench::run(&args),
        Job::BenchClickhouse(args) => bench_clickhouse::run(&args),
        Job::BenchProfile(args) => bench_profile::run(&args),
        Job::BenchServe(args) => bench_serve::run(&args),
        #[cfg(target_os = "linux")]
        Job::BenchLoad(args) => bench_load::run(&args),
        #[cfg(target_os = "linux")]
        Job::BenchProxy(args) => bench_proxy::run(&args),
        #[cfg(target_os = "linux")]
        Job::HealthyProxy(args) => healthy_proxy::run(&args),
        Job::Scorecard(args) => scorecard::run(&args),
        Job::Validate(args) => validate::run(&args),
        Job::ValidateTune(args) => validate::run_tune(&args),
    }
}
