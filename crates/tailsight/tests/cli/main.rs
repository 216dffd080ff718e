//! Tests of the product on files. One binary, so that it is linked once.

mod agents;
mod bad_input;
mod causes;
mod causes_in_clusters;
mod causes_in_host_samples;
mod causes_in_load;
mod causes_in_metrics;
mod causes_in_recordings;
mod causes_in_streams;
mod causes_pauses;
mod check;
mod check_file;
mod check_metrics;
mod clients;
mod critical_path;
mod dialects;
mod diff;
mod diff_metrics;
mod diff_queues;
mod diff_recordings;
mod disaggregated;
mod explain;
mod export;
mod first_run;
mod gates;
mod gateways;
mod html;
#[cfg(unix)]
mod html_browser;
mod instrumented;
mod instrumented_sampling;
mod limits;
mod many_scrapes;

mod llm_clients;
mod llm_recordings;
mod llm_servers;
mod llm_vllm;
mod metrics;
mod metrics_cases;
mod metrics_ordinary;
mod metrics_queries;
mod metrics_recordings;
mod metrics_sampling;
mod metrics_servers;
mod output;
mod profile;
mod profile_recordings;
mod properties;
mod public_stacks;
mod public_traces;
mod recordings;
mod selection;
#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;
mod tail_sampling;
mod triton;
mod whatif;
mod whatif_llm;
mod whatif_llm_recordings;
mod whatif_recordings;
