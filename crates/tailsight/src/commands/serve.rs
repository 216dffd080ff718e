//! `tailsight serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tailsight_collect::Observer;
use tailsight_collect::gpu::{Gpus, Nvml};
use tailsight_collect::machine::Machine;
use tailsight_collect::receiver::{Listener, USUAL_ADDRESSES};
use tailsight_model::Nanos;
use tailsight_model::time::SECOND;
use tailsight_net::{Access, Address};
use tailsight_pipeline::Stops;
use tailsight_report::Flag;
use tailsight_report::number::list;
use tailsight_server::{Alerting, Backing, Feeds, Plan, Server, Table, Tls, Token};
use tailsight_store::Retention;

use crate::budget_file;
use crate::console::Console;
use crate::network::{self, AccessArgs};

const USUAL_ADDRESS: &str = "127.0.0.1:7099";
const TOKEN_VARIABLE: &str = "TAILSIGHT_TOKEN";
/// For the questions that are being answered at a stop.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// Watch a live service: receive its traces, keep them, alert, and show a page
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight serve
  tailsight serve --scrape http://localhost:8002/metrics --triton-traces /var/log/trace.json
  tailsight serve --budget budget.toml --alertmanager http://localhost:9093
  tailsight serve --clickhouse http://clickhouse:8123 --budget budget.toml
  tailsight serve --listen 0.0.0.0:7099 --token-file token --external-url http://gpu-1:7099")]
pub struct Serve {
    /// Serve OTLP, the page, the API and /metrics here [default: 127.0.0.1:7099, and ports 4317
    /// and 4318 if they are free]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where users reach the server, for the links in alerts
    #[arg(long, value_name = "URL")]
    external_url: Option<String>,
    /// Require the token in this file, or else in TAILSIGHT_TOKEN. Needed beyond loopback
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Speak TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A TOML file that maps span names to stage kinds, and the columns of a ClickHouse table
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Store prompts and secrets as they come, and give them to a question that names their key
    #[arg(long)]
    keep_content: bool,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    feeds: FeedArgs,
    #[command(flatten)]
    alerts: AlertArgs,
    #[command(flatten)]
    access: AccessArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
struct StoreArgs {
    /// The store's folder, which is made if need be
    #[arg(long, value_name = "DIR", default_value = "tailsight-store")]
    store: PathBuf,
    /// Keep every span for this long, and then only histograms and a sample with the tail
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = seconds)]
    keep_whole: Nanos,
    /// Keep anything for this long
    #[arg(long, value_name = "DURATION", default_value = "14d", value_parser = seconds)]
    keep: Nanos,
    /// Thin and drop the oldest data sooner to stay under this size
    #[arg(long, value_name = "SIZE", default_value = "10GB", value_parser = crate::arguments::size)]
    max_size: u64,
    /// Keep no store and take no traces: read those in this ClickHouse
    #[arg(long, value_name = "URL")]
    #[arg(conflicts_with_all = ["store", "keep_whole", "keep", "max_size", "scrape", "triton_traces", "pid"])]
    clickhouse: Option<String>,
    /// Its table of spans [default: the Collector's otel_traces]
    #[arg(long, value_name = "[DATABASE.]TABLE", requires = "clickhouse")]
    table: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Besides OTLP")]
struct FeedArgs {
    /// A /metrics page to scrape. Repeat it for more
    #[arg(long, value_name = "URL")]
    scrape: Vec<String>,
    /// Send this header to the scraped pages. @FILE gives each line of a file
    #[arg(long, value_name = "NAME: VALUE", requires = "scrape")]
    scrape_header: Vec<String>,
    /// The time between scrapes, and between GPU samples
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = network::duration)]
    interval: Duration,
    /// Follow the files of a Triton with `--trace-config triton,file=PATH` and a log-frequency.
    /// Repeat it for more
    #[arg(long, value_name = "PATH")]
    triton_traces: Vec<PathBuf>,
    #[command(flatten)]
    process: network::ProcessArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Alerts")]
struct AlertArgs {
    /// Alert when this budget, as `check` reads it, is broken
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    /// Send alerts to the Alertmanager at this address. Repeat it for each of a cluster
    #[arg(long, value_name = "URL", requires = "budget")]
    alertmanager: Vec<String>,
    /// Send this header to the Alertmanagers. @FILE gives each line of a file
    #[arg(long, value_name = "NAME: VALUE", requires = "alertmanager")]
    alertmanager_header: Vec<String>,
    /// Post each alert and its end to this address. Repeat it for more
    #[arg(long, value_name = "URL", requires = "budget")]
    webhook: Vec<String>,
    /// Send this header to the webhooks. @FILE gives each line of a file
    #[arg(long, value_name = "NAME: VALUE", requires = "webhook")]
    webhook_header: Vec<String>,
    /// Judge the requests of this much time
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = seconds)]
    window: Nanos,
    /// For how long a limit must be broken to fire, and kept again to be resolved
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = seconds)]
    hold: Nanos,
    /// Judge no limit on fewer requests in the window
    #[arg(long, value_name = "N", default_value_t = 100)]
    min_requests: u64,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let runtime = tokio::runtime::Runtime::new().context("cannot set up networking")?;
        let server = runtime.block_on(self.serve(Arc::new(Console::new())))?;
        runtime.shutdown_timeout(LAST_ANSWERS);
        server.finish();
        Ok(())
    }

    async fn serve(mut self, console: Arc<Console>) -> Result<Server> {
        if self.store.clickhouse.is_none() {
            self.access.credentials().lend_headers(vec![
                (Flag::ScrapeHeader, &self.feeds.scrape, &mut self.feeds.scrape_header),
                (
                    Flag::AlertmanagerHeader,
                    &self.alerts.alertmanager,
                    &mut self.alerts.alertmanager_header,
                ),
            ])?;
        }
        let mut stops = Stops::catch().context("cannot catch Ctrl-C")?;
        let tls = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let tls = tls.map(|(certificate, key)| Tls::read(certificate, key)).transpose()?;
        let (token, alerting) = (self.token()?, self.alerting()?);
        let kinds = self
            .config
            .as_deref()
            .map(tailsight_pipeline::config::read)
            .transpose()?
            .unwrap_or_default();
        let (backing, source) = self.backing(&console)?;
        let listeners = self.listen(token.as_ref(), &console).await?;
        let addresses: Vec<_> = listeners.iter().map(|it| it.address.to_string()).collect();
        let url = self.url(&listeners[0], tls.is_some())?;
        let is_exposed = tls.is_none() && !listeners[0].address.ip().is_loopback();
        let note = format!("{source}. The page is at {url}/");
        let keeps_content = self.keep_content;
        let plan = Plan { backing, listeners, url, token, tls, kinds, alerting, keeps_content };
        let mut server = Server::start(plan, console.clone())?;

        if is_exposed {
            console.warn("without --tls-cert, the token crosses the network unencrypted");
        }
        if self.store.clickhouse.is_none() {
            console.note(&format!("Receiving OTLP (HTTP and gRPC) on {}", list(&addresses)));
        }
        console.note(&note);
        stops.next().await;
        server.stop().await;
        Ok(server)
    }

    /// With a sentence about it.
    fn backing(&self, console: &Console) -> Result<(Backing, String)> {
        let StoreArgs { store, keep_whole, keep, max_size, clickhouse, table } = &self.store;
        if let Some(server) =
            self.access.credentials().input_endpoints(clickhouse.as_slice())?.pop()
        {
            let note = format!("Reading ClickHouse at {}", server.name());
            let setup =
                tailsight_pipeline::clickhouse_setup(table.clone(), self.config.as_deref())?;
            return Ok((Backing::ClickHouse(Box::new(Table { server, setup })), note));
        }
        let retention = Retention { whole: *keep_whole, thinned: *keep, max_bytes: *max_size };
        let backing =
            Backing::Store { folder: store.clone(), retention, feeds: self.feeds(console)? };
        Ok((backing, format!("The store is {}", store.display())))
    }

    /// A collector often holds OTLP's usual ports.
    async fn listen(&self, token: Option<&Token>, console: &Console) -> Result<Vec<Listener>> {
        let own = self.listen.as_deref().unwrap_or(USUAL_ADDRESS);
        Token::demand(token, tokio::net::lookup_host(own).await.into_iter().flatten())?;
        let mut listeners = vec![Listener::bind(own).await?];
        let takes_usual = self.listen.is_none() && self.store.clickhouse.is_none();
        for address in USUAL_ADDRESSES.into_iter().filter(|_| takes_usual) {
            match Listener::bind(address).await {
                Ok(listener) => listeners.push(listener),
                Err(_) => console.warn(&format!("{address} is taken. Send traces to {own}")),
            }
        }
        Ok(listeners)
    }

    fn url(&self, listener: &Listener, has_tls: bool) -> Result<String> {
        if let Some(url) = &self.external_url {
            let remedy = "--external-url is no URL. Write it as https://HOST:PORT";
            return Ok(Address::http(url, &Access::default()).ok().context(remedy)?.name().into());
        }
        let (scheme, address) = (if has_tls { "https" } else { "http" }, listener.address);
        Ok(match tailsight_collect::host_name().filter(|_| address.ip().is_unspecified()) {
            Some(host) => format!("{scheme}://{host}:{}", address.port()),
            None => format!("{scheme}://{address}"),
        })
    }

    fn token(&self) -> Result<Option<Token>> {
        let text = match &self.token_file {
            Some(path) => {
                let failed = || format!("cannot read the token file {}", path.display());
                Some(tailsight_pipeline::read_secret(path).with_context(failed)?)
            }
            None => std::env::var_os(TOKEN_VARIABLE).map(|text| text.to_string_lossy().into()),
        };
        Ok(text.as_deref().map(Token::new).transpose()?)
    }

    fn feeds(&self, console: &Console) -> Result<Feeds> {
        let FeedArgs { scrape, scrape_header, interval, triton_traces, process } = &self.feeds;
        for path in triton_traces {
            if path.is_dir() {
                bail!(
                    "{} is a folder. Give --triton-traces the file name that Triton was given",
                    path.display()
                );
            }
            if !std::path::absolute(path)?.parent().is_some_and(|folder| folder.is_dir()) {
                console.warn(&format!("the folder of {} does not exist yet", path.display()));
            }
        }
        let urls = Vec::from_iter(scrape.iter().map(String::as_str));
        let machine = Machine::open(process.pid, &urls)?.filter(Machine::has_the_service);
        machine.iter().for_each(|machine| console.note(&machine.describe()));
        Ok(Feeds {
            machine: machine.map(Box::new),
            targets: self.access.credentials().others(Flag::ScrapeHeader, scrape_header, scrape)?,
            gpus: Nvml::open().ok().map(|nvml| Box::new(nvml) as Box<dyn Gpus>),
            interval: *interval,
            trace_files: triton_traces.clone(),
        })
    }

    fn alerting(&self) -> Result<Option<Alerting>> {
        let AlertArgs { budget, alertmanager, webhook, window, hold, min_requests, .. } =
            &self.alerts;
        let Some(path) = budget else { return Ok(None) };
        let (access, AlertArgs { alertmanager_header, webhook_header, .. }) =
            (self.access.credentials(), &self.alerts);
        Ok(Some(Alerting {
            budget: budget_file::read(path)?,
            window: *window,
            hold: *hold,
            min_requests: *min_requests,
            alertmanagers: access.others(
                Flag::AlertmanagerHeader,
                alertmanager_header,
                alertmanager,
            )?,
            webhooks: access.others(Flag::WebhookHeader, webhook_header, webhook)?,
        }))
    }
}

fn seconds(text: &str) -> Result<Nanos, &'static str> {
    let nanos = network::duration(text).map_or(0, |duration| duration.as_nanos() as Nanos);
    (nanos > 0 && nanos % SECOND == 0)
        .then_some(nanos)
        .ok_or("give whole seconds from 1s to 366d with a unit, such as 5m")
}
