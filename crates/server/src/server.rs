//! Joins the parts, and takes them apart again.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use axum::Router;
use axum::routing::get;
use tailsight_analysis::KindRules;
use tailsight_collect::Observer;
use tailsight_collect::receiver::{self, Listener};
use tailsight_store::{Retention, Upkeep, Writer};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::app::App;
use crate::guard::Guard;
use crate::health::Health;
use crate::ingest::Ingest;
use crate::keeper::Keeper;
use crate::{Alerting, Error, Feeds, Tls, Token, api, listening, metrics, page};

pub struct Plan {
    pub store: PathBuf,
    pub retention: Retention,
    /// Each serves everything.
    pub listeners: Vec<Listener>,
    /// Where users reach the server, for links.
    pub url: String,
    pub token: Option<Token>,
    pub tls: Option<Tls>,
    pub kinds: KindRules,
    pub feeds: Feeds,
    pub alerting: Option<Alerting>,
}

pub struct Server {
    tasks: JoinSet<()>,
    committer: JoinHandle<()>,
    keeper: Keeper,
}

impl Server {
    /// It needs a runtime with worker threads.
    pub fn start(plan: Plan, observer: Arc<dyn Observer>) -> Result<Server, Error> {
        Token::demand(plan.token.as_ref(), plan.listeners.iter().map(|it| it.address))?;
        let writer = Arc::new(Writer::open(&plan.store)?);
        let upkeep = Upkeep::new(writer.clone(), plan.retention, plan.kinds.clone())?;
        let health = Arc::new(Health::new(observer));
        let app = Arc::new(App {
            source: Box::new(writer.store.clone()),
            kinds: plan.kinds,
            budget: plan.alerting.as_ref().map(|alerting| alerting.budget.clone()),
            url: plan.url.trim_end_matches('/').to_owned(),
            needs_token: plan.token.is_some(),
            health: health.clone(),
            board: Mutex::default(),
            histograms: Mutex::default(),
            turn: Arc::new(Semaphore::new(1)),
        });
        let (ingest, committer) = Ingest::start(writer.clone(), health.clone());
        let routes = Router::new()
            .merge(api::routes())
            .merge(page::routes())
            .route("/metrics", get(metrics::expose))
            .with_state(app.clone())
            .merge(receiver::routes(Arc::new(ingest)));
        let routes = Guard::new(plan.token, &app.url, health.clone()).around(routes);

        let mut tasks = JoinSet::new();
        for listener in plan.listeners {
            tasks.spawn(listening::serve(listener, plan.tls.clone(), routes.clone()));
        }
        plan.feeds.start(writer.clone(), health, &mut tasks);
        if let Some(alerting) = plan.alerting {
            tasks.spawn(alerting.watch(app.clone(), Some(writer.clone())));
        }
        let keeper = Keeper::start(upkeep, writer.store.clone(), app);
        Ok(Server { tasks, committer, keeper })
    }

    /// Call it once the runtime is gone, and with it every connection.
    pub fn finish(self) {
        drop(self.tasks);
        let _ = self.committer.join();
        self.keeper.stop();
    }
}
