//! Joins the parts, and takes them apart again.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use axum::routing::get;
use tailsight_analysis::KindRules;
use tailsight_collect::Observer;
use tailsight_collect::receiver::{self, Listener};
use tailsight_store::{Retention, Source, Upkeep, Writer};
use tokio::task::JoinSet;

use crate::alerts::Board;
use crate::app::{App, Lanes};
use crate::clickhouse::{self, Table, TableSource};
use crate::guard::Guard;
use crate::health::{Health, locked};
use crate::ingest::Ingest;
use crate::keeper::Keeper;
use crate::{Alerting, Error, Feeds, Tls, Token, api, listening, metrics, page};

const READ_ONLY: &str =
    "Nothing is here. This server reads ClickHouse, so traces go to the collector that writes it.";

/// Where the spans are.
pub enum Backing {
    /// In the server's own store, which OTLP and the feeds fill.
    Store { folder: PathBuf, retention: Retention, feeds: Feeds },
    /// In a table that others write.
    ClickHouse(Box<Table>),
}

pub struct Plan {
    pub backing: Backing,
    /// Each serves everything.
    pub listeners: Vec<Listener>,
    /// Where users reach the server, for links.
    pub url: String,
    pub token: Option<Token>,
    pub tls: Option<Tls>,
    pub kinds: KindRules,
    pub alerting: Option<Alerting>,
    /// Prompts and secrets are stored as they come, and given to whoever asks for them by name.
    pub keeps_content: bool,
}

pub struct Server {
    tasks: JoinSet<()>,
    /// The threads that write to the store, if there is one.
    writers: Option<(JoinHandle<()>, Keeper)>,
}

impl Server {
    /// It needs a runtime with worker threads.
    pub fn start(plan: Plan, observer: Arc<dyn Observer>) -> Result<Server, Error> {
        Token::demand(plan.token.as_ref(), plan.listeners.iter().map(|it| it.address))?;
        let health = Arc::new(Health::new(observer));
        let app = |source, table| {
            Arc::new(App {
                source,
                table,
                kinds: plan.kinds.clone(),
                budget: plan.alerting.as_ref().map(|alerting| alerting.budget.clone()),
                url: plan.url.trim_end_matches('/').to_owned(),
                needs_token: plan.token.is_some(),
                health: health.clone(),
                board: Mutex::default(),
                histograms: Mutex::default(),
                palettes: Mutex::default(),
                keeps_content: plan.keeps_content,
                lanes: Arc::new(Lanes::new()),
            })
        };
        let mut tasks = JoinSet::new();
        let (app, intake, memory, writers) = match plan.backing {
            Backing::Store { folder, retention, feeds } => {
                let writer = Arc::new(Writer::open(&folder)?);
                let upkeep = Upkeep::new(writer.clone(), retention, plan.kinds.clone())?;
                let app = app(Arc::new(writer.store.clone()) as Arc<dyn Source>, None);
                *locked(&app.board) = Board::remembering(&writer);
                let (ingest, committer) =
                    Ingest::start(writer.clone(), health.clone(), plan.keeps_content);
                feeds.start(writer.clone(), health.clone(), plan.keeps_content, &mut tasks);
                let keeper = Keeper::start(upkeep, writer.clone(), app.clone());
                (app, receiver::routes(Arc::new(ingest)), Some(writer), Some((committer, keeper)))
            }
            Backing::ClickHouse(table) => {
                let name = table.server.name().to_owned();
                let source = Arc::new(TableSource::new(*table, plan.kinds.clone()));
                let app = app(source.clone(), Some(name));
                tasks.spawn(clickhouse::follow(app.clone(), source));
                let refuse = async || (StatusCode::NOT_FOUND, READ_ONLY);
                (app, Router::new().fallback(refuse), None, None)
            }
        };
        let routes = Router::new()
            .merge(api::routes())
            .merge(page::routes())
            .route("/metrics", get(metrics::expose))
            // What is posted to a wrong path is an exporter's, and gets OTLP's answer.
            .route("/{*unknown}", get(unknown_path).fallback_service(intake.clone()))
            .with_state(app.clone())
            .merge(intake);
        let routes = Guard::new(plan.token, &app.url, health).around(routes);
        for listener in plan.listeners {
            tasks.spawn(listening::serve(listener, plan.tls.clone(), routes.clone()));
        }
        if let Some(alerting) = plan.alerting {
            tasks.spawn(alerting.watch(app, memory));
        }
        Ok(Server { tasks, writers })
    }

    /// Takes no more connections, and fetches nothing more.
    pub async fn stop(&mut self) {
        self.tasks.shutdown().await;
    }

    /// Call it once the runtime is gone, and with it every connection.
    pub fn finish(self) {
        if let Some((committer, keeper)) = self.writers {
            let _ = committer.join();
            keeper.stop();
        }
    }
}

async fn unknown_path(uri: Uri) -> Response {
    if uri.path().starts_with("/api") { api::unknown(&uri) } else { page::unknown(&uri) }
}
