//! The flags that say when requests are sent, and for how long.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ArgGroup;
use tailsight_load::{Arrivals, Plan, Spacing};

use super::args::{WorkloadArgs, up_to};
use super::replay::ReplayArgs;
use super::{rate, warm_up};
use crate::network;

/// Where the search for a rate begins, if no pace is given.
const FIRST_RATE: f64 = 4.0;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("pace").args(["rate", "concurrency", "replay"]))]
pub struct PaceArgs {
    /// Requests a second, whatever the server does
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// The spacing of --rate: constant, poisson, bursty or bursty:CV
    #[arg(long, value_name = "KIND", default_value = "poisson")]
    #[arg(conflicts_with_all = ["concurrency", "replay"])]
    arrivals: Spacing,
    /// A closed loop of N callers, each of which waits for its reply
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    concurrency: Option<usize>,
    /// How long to send for [default: 30s, or all of --requests or --replay]
    #[arg(long, value_parser = network::duration)]
    duration: Option<Duration>,
    /// How many requests to send
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    requests: Option<u64>,
    /// Send for this long first, and leave those requests out of every figure
    #[arg(long, value_name = "DURATION", value_parser = warm_up)]
    warm_up: Option<Duration>,
    #[command(flatten)]
    replay: ReplayArgs,
}

impl PaceArgs {
    pub fn is_given(&self) -> bool {
        self.rate.is_some() || self.concurrency.is_some() || self.replay.is_given()
    }

    /// It may have no end.
    pub fn plan(&self, workload: &WorkloadArgs, out: PathBuf) -> Result<Plan> {
        let arrivals = match self.concurrency {
            Some(callers) => Arrivals::Concurrency(callers),
            None if self.replay.is_given() => self.replay.arrivals()?,
            None => Arrivals::Rate {
                per_second: self.rate.unwrap_or(FIRST_RATE),
                spacing: self.arrivals,
            },
        };
        Ok(Plan {
            duration: self.duration,
            requests: self.requests,
            warm_up: self.warm_up.unwrap_or_default(),
            ..workload.plan(out, arrivals)
        })
    }
}
