//! all-MiniLM-L6-v2 behind a batcher, traced for Tailsight. See docs/tutorial.md.

mod args;
mod bert;
mod embeddings;
mod hub;
mod model;
mod openai;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use clap::Parser;
use tailsight_batching::Driver;
use tailsight_instrument::Tracer;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use args::Args;
use embeddings::Service;

/// How long the requests in flight, and then their traces, may take after a signal.
const CLOSING_TIME: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    let args = Args::parse();
    match model::restart_with_serial_kernels().and_then(|()| run(args)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run(args: Args) -> Result<()> {
    let (tokenizer, bert) = model::load(&args.model.clone().map_or_else(hub::cached_model, Ok)?)?;
    let bert = Arc::new(bert);
    let worker = move |inputs: Vec<Vec<u32>>| {
        model::keep_kernels_on_this_thread();
        bert.embed(&inputs)
    };
    let driver = Driver::start(args.policy(), vec![worker; args.workers.into()])?;
    let service = Service { tokenizer, driver, queue_timeout: args.queue_timeout };

    let tracer = Tracer::builder("embedding-server").file(&args.traces).build()?;
    let app = Router::new()
        .route(
            "/v1/embeddings",
            post(embeddings::handle).route_layer(tracer.http_layer().server_timing(true)),
        )
        .route("/v1/models", get(openai::models))
        .route("/health", get(async || "ok\n"))
        .with_state(Arc::new(service));
    tokio::runtime::Runtime::new()?.block_on(serve(app, &args))?;

    tracer.flush(CLOSING_TIME);
    let (stats, file) = (tracer.stats(), args.traces.display());
    eprintln!("Wrote the traces of {} requests to {file}", stats.exported);
    let n_lost = stats.dropped + stats.pending;
    ensure!(n_lost == 0, "the traces of {n_lost} requests did not reach {file}");
    Ok(())
}

/// Until SIGINT or SIGTERM.
async fn serve(app: Router, args: &Args) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind(args.listen).await.with_context(|| {
        format!("cannot listen on {} (choose another address with --listen)", args.listen)
    })?;
    eprintln!("Listening on http://{}", listener.local_addr()?);

    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let (stop, stopped) = oneshot::channel::<()>();
    let server =
        axum::serve(listener, app).with_graceful_shutdown(async { stopped.await.unwrap_or(()) });
    let server = tokio::spawn(server.into_future());
    tokio::select! {
        _ = interrupt.recv() => drop(stop),
        _ = terminate.recv() => drop(stop),
    }
    // Requests that outlast this end with the runtime, and are traced as cancelled.
    let _ = tokio::time::timeout(CLOSING_TIME, server).await;
    Ok(())
}
